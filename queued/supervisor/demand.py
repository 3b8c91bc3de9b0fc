"""How much a queue should claim, from where in the index, and when it should next look."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from math import inf

from queued.config.settings import Handler
from queued.store.queue.claims import HEAD, Demand, Want
from queued.supervisor.batch import Claimed

_AHEAD_MS = 50  # of work for each slot
_QUICK_MS = 150  # a job that waits for a slot behind one of these still starts in good time
_BATCH_MS = 40
_OVERHEAD_MS = 0.02  # of each job, outside its handler
_MOST_A_CLAIM = 2000
# A scan from the head of the index is slow while dead rows lie there, as under an old snapshot.
# Claims then resume where the last one ended, and return to the head for this share of the time.
_SLOW_SCAN_MS = 1.5
_HEAD_SHARE = 1 / 15
BUSY_POLL_S = 0.05


def next_multiple(now: float, interval_s: float) -> float:
    """Timers with one interval fall together, and share a pass."""
    return (now // interval_s + 1) * interval_s


@dataclass
class _Pace:
    """What is measured of one handler."""

    mean_ms: float = inf
    most: int = 0
    resume: tuple[int, int] = HEAD


def _blend(mean: float, sample: float, weight: float) -> float:
    return sample if mean == inf else mean + (sample - mean) * weight


def _may_go_ahead(handler: Handler) -> bool:
    return (
        handler.recover == "retry"
        and handler.max_attempts > 1
        and not (handler.max_running or handler.rate_limit or handler.memory_limit)
    )


class Appetite:
    def __init__(self, name: str) -> None:
        self._name = name
        self._paces: dict[str, _Pace] = {}
        self.quick_ms = inf  # the mean of the quick jobs that have run lately
        self.poll_interval_s = inf
        self.poll_at = 0.0
        self._gap_s = 0.0
        self._head_at = 0.0
        self._last_head_scan_ms = 0.0
        self._from_head = True

    def measured(self, name: str, jobs: int, spent_ms: float) -> None:
        sample_ms = min(spent_ms / jobs, 3 * _QUICK_MS) + _OVERHEAD_MS
        weight = min(0.1 * (jobs + 1), 0.5)
        pace = self._paces.setdefault(name, _Pace())
        pace.mean_ms = _blend(pace.mean_ms, sample_ms, weight)
        if pace.mean_ms < _QUICK_MS:
            self.quick_ms = _blend(self.quick_ms, sample_ms, weight)

    def mean_ms(self, name: str) -> float:
        return self._paces[name].mean_ms

    def jobs_a_batch(self, name: str) -> int:
        return max(1, int(_BATCH_MS / self.mean_ms(name)))

    def room(self, flowing_slots: int) -> int:
        return min(int(flowing_slots * _AHEAD_MS / self.quick_ms), _MOST_A_CLAIM)

    def demand(self, handlers: list[Handler], free: int, room: int, now: float) -> Demand:
        self._from_head = now >= self._head_at
        wants = []
        for handler in handlers:
            pace = self._paces.setdefault(handler.name, _Pace())
            ahead = pace.mean_ms < _QUICK_MS and _may_go_ahead(handler)
            # A slower handler than its queue's usual gets a smaller share of the room.
            share = min(pace.most, room * min(1, 2 * self.quick_ms / pace.mean_ms)) if ahead else 0
            rate = handler.rate_limit
            wants.append(
                Want(
                    handler.name,
                    max(1, free, int(share)),
                    ahead,
                    handler.max_attempts,
                    handler.recover == "fail",
                    *(HEAD if self._from_head else pace.resume),
                    handler.max_running,
                    rate.count if rate else None,
                    rate.window.total_seconds() if rate else None,
                )
            )
        return Demand(self._name, free, room, wants)

    def supplied(self, demand: Demand, jobs: list[Claimed], scan_ms: float, now: float) -> None:
        if self._from_head:
            # The lesser of two, since one slow scan may be the scheduler's doing.
            slow_ms = min(scan_ms, self._last_head_scan_ms) - 0.02 * len(demand.wants)
            self._last_head_scan_ms = scan_ms
            self._head_at = now + scan_ms / 1000 / _HEAD_SHARE if slow_ms > _SLOW_SCAN_MS else 0
        if len(demand.wants) == 1 and jobs:
            counts, lasts = {jobs[0].name: len(jobs)}, {jobs[0].name: jobs[-1]}
        else:
            counts, lasts = Counter([job.name for job in jobs]), {job.name: job for job in jobs}
        for want in demand.wants:
            pace, taken = self._paces[want.name], counts.get(want.name, 0)
            # Every row that a claim looks at is locked, taken or not: ask for little more.
            if taken >= want.most:
                pace.most = max(pace.most, taken * 4)
            else:
                pace.most = int(max(taken * 1.25 + 2, min(pace.most, _MOST_A_CLAIM) * 0.7))
            if last := lasts.get(want.name):
                pace.resume = (-last.priority, last.id)

    def expect_work(self, now: float, within_s: float) -> None:
        """Look again soon, and then at growing gaps."""
        self._gap_s = within_s
        self.poll_at = min(self.poll_at, now + within_s)

    def rest(self, now: float, *, fruitful: bool, busy: bool) -> None:
        """The queue had no more. A busy daemon gets no wake-ups, so it keeps looking."""
        self._gap_s = (0.003 if busy else 0.05) if fruitful else self._gap_s * 3 or inf
        gap_s = min(self._gap_s, BUSY_POLL_S if busy else inf)
        self.poll_at = min(now + gap_s, next_multiple(now, self.poll_interval_s))
        if not self._from_head:
            self.poll_at = min(self.poll_at, self._head_at)

    @property
    def saw_everything(self) -> bool:
        return self._from_head
