"""How many jobs of a queue are worth claiming before a slot is free, from how long they take."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf

from queued.config.settings import Handler
from queued.protocol.shared_state import MAX_JOBS_PER_REGION
from queued.supervisor.slots.batch import START_WITHIN_S

_PREFETCH_MS = 50  # of work for each slot
_BATCH_MS = 40
_QUICK_MS = 150  # A job that waits for a slot behind one of these still starts in good time.
_OVERHEAD_MS = 0.02  # of each job, outside its handler
_MAX_PREFETCH = 6000


class PrefetchPolicy:
    def __init__(self) -> None:
        self.mean_ms = inf  # of the recent jobs of the queue's quick handlers
        self._slow_handlers: dict[str, float] = {}  # with the mean of each

    def measure(self, names: Sequence[str], durations_ns: Sequence[int]) -> None:
        slow = self._slow_handlers
        if max(durations_ns) >= _QUICK_MS * 1e6 or (slow and not slow.keys().isdisjoint(names)):
            pairs = zip(names, durations_ns, strict=True)
            durations_ns = [ns for name, ns in pairs if not self._is_slow_after(name, ns / 1e6)]
        if durations_ns:
            sample_ms = sum(durations_ns) / len(durations_ns) / 1e6 + _OVERHEAD_MS
            self.mean_ms = _blend(self.mean_ms, sample_ms, min(0.1 * (len(durations_ns) + 1), 0.5))

    def _is_slow_after(self, name: str, duration_ms: float) -> bool:
        # The cap lets a quick handler recover from one long job after a few quick ones.
        mean_ms = _blend(self._slow_handlers.pop(name, inf), min(duration_ms, 3 * _QUICK_MS), 0.3)
        if mean_ms >= _QUICK_MS:
            self._slow_handlers[name] = mean_ms
        return name in self._slow_handlers or duration_ms >= _QUICK_MS

    def may_prefetch(self, handler: Handler) -> bool:
        """If the daemon dies, nobody can tell whether a prefetched job had started.

        A timeout must come after the batch's deadline, or the order to stop could hit the next job.
        """
        return (
            self.mean_ms < inf
            and handler.name not in self._slow_handlers
            and handler.recover == "retry"
            and handler.max_attempts > 1
            and not (handler.timeout and handler.timeout.total_seconds() <= START_WITHIN_S)
            and not handler.memory_limit
        )

    def room(self, slots: int) -> int:
        return min(int(slots * _PREFETCH_MS / self.mean_ms), _MAX_PREFETCH)

    @property
    def batch_size(self) -> int:
        return max(1, min(int(_BATCH_MS / self.mean_ms), MAX_JOBS_PER_REGION))


def _blend(mean: float, sample: float, weight: float) -> float:
    return sample if mean == inf else mean + (sample - mean) * weight
