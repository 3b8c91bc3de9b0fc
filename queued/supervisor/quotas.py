"""What a queue may claim of each handler, in the forms that the store takes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from msgspec.structs import asdict

from queued.config.settings import Handler, Limit, RateLimit
from queued.store.queue.claims import SHARED, HandlerQuota, LimitRule, ScanState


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
            shared_limit=handler.limit,
        )
        for line, handler in lines.items()
    ]


def total_limits(handler: Handler) -> list[LimitRule]:
    return [
        r for name, each in _limits(handler) for r in _rule(name, each.max_running, each.rate_limit)
    ]


def limits_per_tenant(handler: Handler) -> list[LimitRule]:
    return [
        rule
        for name, each in _limits(handler)
        for rule in _rule(name, each.max_running_per_tenant, each.rate_limit_per_tenant)
    ]


def _limits(handler: Handler) -> Iterator[tuple[str, Limit]]:
    yield handler.name, handler
    if handler.shared_limit:
        yield f"{SHARED}{handler.limit}", handler.shared_limit


def _rule(name: str, max_running: int | None, rate: RateLimit | None) -> list[LimitRule]:
    if rate:
        return [LimitRule(name, max_running, rate.count, rate.window.total_seconds())]
    return [LimitRule(name, max_running)] if max_running else []


def published_limits(handlers: Iterable[Handler]) -> list[dict[str, object]]:
    """What a daemon stores about its limits, so that reports can name them and their use."""
    members = defaultdict(list)
    for handler in handlers:
        for is_per_tenant, rules in ((False, total_limits), (True, limits_per_tenant)):
            for rule in rules(handler):
                members[rule, is_per_tenant].append(handler.name)
    return [
        asdict(rule) | {"is_per_tenant": is_per_tenant, "handlers": names}
        for (rule, is_per_tenant), names in members.items()
    ]
