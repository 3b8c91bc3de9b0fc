"""What a queue may claim of each handler, in the forms that the store takes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from queued.config.settings import Handler, RateLimit
from queued.store.queue.claims import HandlerQuota, LimitRule, ScanState


def lines_of(queue: str, handlers: Mapping[str, Handler], scan: ScanState) -> dict[str, Handler]:
    """The lines that the queue takes jobs from, each with its handler."""
    own = {name: handler for name, handler in handlers.items() if handler.queue == queue}
    return own | {line: handlers[name] for line, name in scan.routed.items() if name in handlers}


def quotas_of(
    lines: Mapping[str, Handler], may_prefetch: Callable[[Handler], bool]
) -> list[HandlerQuota]:
    return [
        HandlerQuota(
            name=line,
            may_prefetch=may_prefetch(handler),
            max_attempts=handler.max_attempts,
            at_most_once=handler.recover == "fail",
            limits=total_limits(handler) or None,
            tenant_limits=limits_per_tenant(handler) or None,
            on_failure=handler.on_failure,
        )
        for line, handler in lines.items()
    ]


def total_limits(handler: Handler) -> list[LimitRule]:
    return _rule(handler.name, handler.max_running, handler.rate_limit)


def limits_per_tenant(handler: Handler) -> list[LimitRule]:
    return _rule(handler.name, handler.max_running_per_tenant, handler.rate_limit_per_tenant)


def _rule(name: str, max_running: int | None, rate: RateLimit | None) -> list[LimitRule]:
    if rate:
        return [LimitRule(name, max_running, rate.count, rate.window.total_seconds())]
    return [LimitRule(name, max_running)] if max_running else []


def tenant_limits(handlers: Iterable[Handler]) -> dict[str, dict[str, float | None]]:
    """What a daemon publishes, so that `queued show` can explain a wait."""
    return {
        rule.name: {"max_running": rule.max_running, "rate": rule.rate, "window_s": rule.window_s}
        for handler in handlers
        for rule in limits_per_tenant(handler)
    }
