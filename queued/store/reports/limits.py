"""The limits that living daemons apply, and how much of each is in use."""

from __future__ import annotations

from dataclasses import dataclass

from queued.model.units import format_seconds
from queued.store.driver.statement import Operation, execute
from queued.store.queue.claims import SHARED
from queued.store.reports.daemons import IS_ALIVE

_LIMITS = f"""select name collate "C", is_per_tenant, max_running, rate, window_s,
        array_agg(distinct handler collate "C") as handlers
    from queued.daemon d, jsonb_to_recordset(d.limits) l(name text, is_per_tenant boolean,
        max_running integer, rate integer, window_s float8, handlers text[]),
        unnest(l.handlers) handler
    where {IS_ALIVE} group by 1, 2, 3, 4, 5"""


@dataclass(frozen=True, slots=True)
class Limit:
    """What some handlers may use together, in total or for each tenant."""

    name: str  # a handler's, unless it is shared
    is_shared: bool
    is_per_tenant: bool
    max_running: int | None
    rate: int | None
    window_s: float | None
    handlers: list[str]

    @property
    def subject(self) -> str:
        return f'the limit "{self.name}"' if self.is_shared else f"the limit of {self.name}"


@dataclass(frozen=True, slots=True)
class LimitUse:
    """What all jobs use of a limit, or what one tenant's use."""

    limit: Limit
    running: int
    started: int  # within the limit's window

    @property
    def is_at_max_running(self) -> bool:
        return self.limit.max_running is not None and self.running >= self.limit.max_running

    @property
    def is_at_rate(self) -> bool:
        return self.limit.rate is not None and self.started >= self.limit.rate

    @property
    def is_reached(self) -> bool:
        return self.is_at_max_running or self.is_at_rate

    @property
    def running_text(self) -> str | None:
        most = self.limit.max_running
        return f"{self.running:,} of {most:,} running" if most else None

    @property
    def started_text(self) -> str | None:
        rate, window = self.limit.rate, format_seconds(self.limit.window_s or 0)
        return f"{self.started:,} of {rate:,} starts in {window}" if rate else None

    def __str__(self) -> str:
        return ", ".join(filter(None, (self.running_text, self.started_text)))


def _limit(key: str, *settings: object) -> Limit:
    return Limit(key.removeprefix(SHARED), key.startswith(SHARED), *settings)  # type: ignore[arg-type]


def tenant_limits() -> Operation[list[Limit]]:
    """A limit is listed more than once if the daemons' configs differ."""
    rows = yield from execute(
        f"select * from ({_LIMITS}) l where is_per_tenant order by 1, 3, 4, 5"
    )
    return [_limit(*row) for row in rows]


def total_use() -> Operation[list[LimitUse]]:
    """Each limit that is not per tenant, the shared ones first."""
    rows = yield from execute(f"""
        select running, undated + (
            select coalesce(sum(starts), 0) from queued.permit where name = l.name
                and started_by >= now() - make_interval(secs => l.window_s)), l.*
        from ({_LIMITS}) l, lateral (
            select coalesce(sum(cardinality(ids)), 0), coalesce(sum(cardinality(undated)), 0)
            from queued.claims_under(l.name)) claims(running, undated)
        where not is_per_tenant order by name, max_running, rate, window_s""")
    return [LimitUse(_limit(*limit), running, started) for running, started, *limit in rows]


def tenant_use(tenants: list[str]) -> Operation[dict[str, list[LimitUse]]]:
    """By tenant, leaving out unused limits. The tenant "" stands for the jobs without one."""
    rows = yield from execute(
        f"""select used.tenant, used.running, used.started, l.*
        from (select * from ({_LIMITS}) l where is_per_tenant) l,
            queued.tenant_usage(l.name, %(tenants)s::text[], l.window_s) used
        where used.tenant = any(%(tenants)s::text[]) and used.running + used.started > 0
        order by l.name""",
        tenants=tenants,
    )
    found: dict[str, list[LimitUse]] = {}
    for tenant, running, started, *limit in rows:
        found.setdefault(tenant, []).append(LimitUse(_limit(*limit), running, started))
    return found


def reached_by_tenant(handler: str, tenant: str | None) -> Operation[list[str]]:
    """Describes each limit that the tenant has reached, in words that follow "waits for"."""
    whose = "jobs without a tenant" if tenant is None else f'the tenant "{tenant}"'
    reached = set()
    for used in (yield from tenant_use([tenant or ""])).get(tenant or "", ()):
        if handler not in (limit := used.limit).handlers:
            continue
        subject = f"{limit.subject} for {whose}" if limit.is_shared else f"the limit of {whose}"
        if used.is_at_max_running:
            reached.add(f"{subject}: max_running_per_tenant is {limit.max_running}")
        if used.is_at_rate:
            window = format_seconds(limit.window_s or 0)
            reached.add(f"{subject}: rate_limit_per_tenant is {limit.rate}/{window}")
    return sorted(reached)
