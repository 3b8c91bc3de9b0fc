"""Caps on events that can come in floods, so that they never crowd out other events."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any, NamedTuple

from queued.logs.lines import Event
from queued.system.rate_limiter import WINDOW_SECONDS, RateLimiter

#: The limit each second on one job's output lines, or on repeats of one handler's error.
MAX_ALIKE = 200
#: The limit each second on all jobs' output lines, or on all errors of one handler.
MAX_RELATED = 1000
_CAPPED_AT_ANY_LEVEL = frozenset({"job.output", "job.retrying", "job.waiting"})
_QUIET_LEVELS = frozenset({"debug", "info"})


class _Kind(NamedTuple):
    suppressed_event: str
    handler: str | None = None
    job_id: int | None = None
    error: str | None = None


class FloodLimiter:
    """Limits each kind of event. The caller holds the lock and passes the current time."""

    def __init__(self) -> None:
        self._window_ends = 0.0
        self._alike: dict[tuple[Any, ...], RateLimiter] = defaultdict(
            lambda: RateLimiter(MAX_ALIKE)
        )
        self._related: dict[tuple[Any, ...], RateLimiter] = defaultdict(
            lambda: RateLimiter(MAX_RELATED)
        )
        self._suppressed: Counter[tuple[Any, ...]] = Counter()
        #: When to report the suppressed lines, or None if there are none.
        self.report_at: float | None = None

    def admits(self, level: str, event: Event, now: float) -> bool:
        name = event.get("event")
        if level in _QUIET_LEVELS and name not in _CAPPED_AT_ANY_LEVEL:
            return True
        if now >= self._window_ends:
            # Job ids and error texts keep changing, so the limiters last for one window only.
            self._window_ends = now + WINDOW_SECONDS
            self._alike.clear()
            self._related.clear()

        # These are plain tuples with the fields of `_Kind`, because a NamedTuple is slower to make.
        alike: tuple[Any, ...]
        related: tuple[Any, ...]
        handler = _label(event.get("handler"))
        if name == "job.output":
            alike, related = (name, handler, _label(event.get("job_id"))), (name,)
        else:
            alike, related = (name, handler, None, _label(event.get("error"))), (name, handler)

        if alike in self._alike and not self._alike[alike].remaining:
            self._suppressed[alike] += 1
        elif not self._related[related].take(1, now):
            self._suppressed[related] += 1
        else:
            self._alike[alike].take(1, now)
            return True
        if self.report_at is None:
            self.report_at = self._window_ends
        return False

    def take_reports(self) -> list[Event]:
        """Returns one event for each kind of line that was suppressed since the last call."""
        reports: list[Event] = []
        for kind, count in self._suppressed.items():
            known = {key: item for key, item in _Kind(*kind)._asdict().items() if item is not None}
            reports.append({"event": "log.suppressed", "count": count, **known})
        self._suppressed.clear()
        self.report_at = None
        return reports


def _label(value: object) -> str | int | None:
    """Returns a short, hashable key for grouping events by this value."""
    if isinstance(value, str):
        return value[:200]
    return value if value is None or isinstance(value, int) else type(value).__name__
