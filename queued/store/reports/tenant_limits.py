"""Handlers' limits per tenant, and how much of them tenants use. Living daemons give the limits."""

from __future__ import annotations

from dataclasses import dataclass

from queued.model.units import format_seconds
from queued.store.driver.statement import Operation, execute
from queued.store.reports.daemons import IS_ALIVE

_LIMITS = f"""select distinct handler.key as handler, l.max_running, l.rate, l.window_s
    from queued.daemon d, jsonb_each(d.tenant_limits) handler,
        jsonb_to_record(handler.value) l(max_running integer, rate integer, window_s float8)
    where {IS_ALIVE}"""


@dataclass(frozen=True, slots=True)
class TenantLimit:
    """What a handler allows each tenant."""

    handler: str
    max_running: int | None
    rate: int | None
    window_s: float | None


@dataclass(frozen=True, slots=True)
class TenantUsage:
    """What one tenant uses of one handler's limits."""

    limit: TenantLimit
    running: int
    started: int  # within the limit's window

    @property
    def is_at_max_running(self) -> bool:
        return self.limit.max_running is not None and self.running >= self.limit.max_running

    @property
    def is_at_rate(self) -> bool:
        return self.limit.rate is not None and self.started >= self.limit.rate


def limits() -> Operation[list[TenantLimit]]:
    """A handler is listed more than once if the daemons' configs differ."""
    return [TenantLimit(*row) for row in (yield from execute(f"{_LIMITS} order by 1, 2, 3, 4"))]


def usage(
    tenants: list[str], handler: str | None = None
) -> Operation[dict[str, list[TenantUsage]]]:
    """By tenant, leaving out unused limits. The tenant "" stands for the jobs without one."""
    rows = yield from execute(
        f"""select used.tenant, used.running, used.started, l.* from ({_LIMITS}) l,
            queued.tenant_usage(l.handler, %(tenants)s::text[], l.window_s) used
        where l.handler = coalesce(%(handler)s, l.handler)
            and used.tenant = any(%(tenants)s::text[]) and used.running + used.started > 0
        order by l.handler""",
        tenants=tenants,
        handler=handler,
    )
    found: dict[str, list[TenantUsage]] = {}
    for tenant, running, started, *limit in rows:
        found.setdefault(tenant, []).append(TenantUsage(TenantLimit(*limit), running, started))
    return found


def reached_limits(handler: str, tenant: str | None) -> Operation[list[str]]:
    """Describes each limit that the tenant has reached, in words that follow "waits for"."""
    whose = "jobs without a tenant" if tenant is None else f'the tenant "{tenant}"'
    reached = set()
    for used in (yield from usage([tenant or ""], handler)).get(tenant or "", ()):
        limit = used.limit
        if used.is_at_max_running:
            reached.add(f"the limit of {whose}: max_running_per_tenant is {limit.max_running}")
        if used.is_at_rate:
            window = format_seconds(limit.window_s or 0)
            reached.add(f"the limit of {whose}: rate_limit_per_tenant is {limit.rate}/{window}")
    return sorted(reached)
