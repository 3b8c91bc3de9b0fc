"""The backlog of each tenant."""

from __future__ import annotations

from dataclasses import dataclass

from queued.store.driver.statement import Operation, execute
from queued.store.queue.selection import IS_DUE


@dataclass(frozen=True, slots=True)
class TenantStatus:
    """One tenant's unfinished jobs, by what they wait for."""

    tenant: str | None  # None stands for the jobs without a tenant.
    due: int
    scheduled: int
    blocked: int
    running: int  # with those that a daemon has prefetched
    oldest_due_s: float | None
    paused: bool


@dataclass(frozen=True, slots=True)
class TenantReport:
    """Everything that `queued status --by-tenant` shows."""

    tenants: list[TenantStatus]  # the largest backlog first
    total: int  # how many have unfinished jobs or are paused, whether or not they are listed


def by_tenant(limit: int | None, only: str | None = None) -> Operation[TenantReport]:
    """Reads the tenants with the most pending jobs, or only one. It scans every pending job."""
    chosen = "true" if only is None else "tenant = %(only)s"
    rows = yield from execute(
        f"""select nullif(tenant, ''), coalesce(due, 0), coalesce(pending - due - blocked, 0),
            coalesce(blocked, 0), coalesce(running, 0),
            date_part('epoch', clock_timestamp() - oldest_due_at), paused is true, count(*) over ()
        from (
            select tenant, count(*) as pending, count(*) filter (where {IS_DUE}) as due,
                count(*) filter (where wait_state = 'blocked') as blocked,
                min(due_at) filter (where {IS_DUE}) as oldest_due_at
            from queued.pending where {chosen} group by tenant
        ) waiting full join (
            select (select coalesce(tenant, '') from queued.job where id = held.id) as tenant,
                count(*) as running
            from (select unnest(ids) as id from queued.claimed) held group by 1
        ) claimed using (tenant) full join (
            select name as tenant, true as paused from queued.paused('tenant')
        ) pauses using (tenant)
        where {chosen}
        order by pending desc nulls last, running desc nulls last, tenant limit %(limit)s""",
        limit=limit,
        only=only,
    )
    return TenantReport([TenantStatus(*row[:-1]) for row in rows], rows[0][-1] if rows else 0)


def oldest_unpaused_due_s() -> Operation[dict[str, float]]:
    """For each handler, how long its oldest due job has waited, leaving out paused tenants."""
    rows = yield from execute(
        f"""select queued.handler_of(name), date_part('epoch', clock_timestamp() - min(due_at))
        from queued.pending
        where {IS_DUE} and tenant not in (select name from queued.paused('tenant'))
        group by 1"""
    )
    return {name: float(waited_s) for name, waited_s in rows}


def has_jobs(tenant: str) -> Operation[bool]:
    """Whether any stored job has this tenant."""
    sql = "select id from queued.job where tenant = %(tenant)s order by tenant, id limit 1"
    return bool((yield from execute(sql, tenant=tenant)))
