"""Which of a handler's limits per tenant a job's tenant has reached."""

from __future__ import annotations

from datetime import timedelta

from queued.store.driver.statement import Operation, execute
from queued.units import format_duration


def reached_limits(job_id: int) -> Operation[list[str]]:
    """Describes each, in words that follow "waits for". Living daemons' configs give the limits."""
    rows = yield from execute(
        """select distinct j.tenant, l.max_running, l.rate, l.window_s, used.running, used.started
        from queued.job j, queued.daemon d,
            jsonb_to_record(d.tenant_limits -> j.name)
                l(max_running integer, rate integer, window_s float8),
            queued.tenant_usage(j.name, array[coalesce(j.tenant, '')], l.window_s) used
        where j.id = %(id)s and d.tenant_limits -> j.name is not null
            and condemned is null and heartbeat_at + stale_after > now()
            and used.tenant = coalesce(j.tenant, '')""",
        id=job_id,
    )
    reached = []
    for tenant, max_running, rate, window_s, running, started in rows:
        whose = "jobs without a tenant" if tenant is None else f'the tenant "{tenant}"'
        if max_running and running >= max_running:
            reached.append(f"the limit of {whose}: max_running_per_tenant is {max_running}")
        if rate and started >= rate:
            window = format_duration(timedelta(seconds=window_s))
            reached.append(f"the limit of {whose}: rate_limit_per_tenant is {rate}/{window}")
    return sorted(set(reached))
