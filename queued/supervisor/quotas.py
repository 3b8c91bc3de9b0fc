"""A handler's limits, in the forms that the store takes."""

from __future__ import annotations

from collections.abc import Iterable

from queued.config.settings import Handler
from queued.store.queue.claims import HandlerQuota


def quota_of(handler: Handler, *, may_prefetch: bool) -> HandlerQuota:
    rate, tenant_rate = handler.rate_limit, handler.rate_limit_per_tenant
    return HandlerQuota(
        name=handler.name,
        may_prefetch=may_prefetch,
        max_attempts=handler.max_attempts,
        at_most_once=handler.recover == "fail",
        max_running=handler.max_running,
        rate=rate.count if rate else None,
        rate_window_s=rate.window.total_seconds() if rate else None,
        tenant_max_running=handler.max_running_per_tenant,
        tenant_rate=tenant_rate.count if tenant_rate else None,
        tenant_rate_window_s=tenant_rate.window.total_seconds() if tenant_rate else None,
        on_failure=handler.on_failure,
    )


def tenant_limits(handlers: Iterable[Handler]) -> dict[str, dict[str, float | None]]:
    """What a daemon publishes, so that `queued show` can explain a wait."""
    quotas = (quota_of(h, may_prefetch=False) for h in handlers if h.has_tenant_limits)
    return {
        quota.name: {
            "max_running": quota.tenant_max_running,
            "rate": quota.tenant_rate,
            "window_s": quota.tenant_rate_window_s,
        }
        for quota in quotas
    }
