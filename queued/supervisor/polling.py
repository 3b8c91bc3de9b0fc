"""When a queue next looks for jobs, and the events that bring that forward."""

from __future__ import annotations

from collections.abc import Collection
from math import inf
from typing import NamedTuple, TypeAlias

from queued.store.queue.claims import ScanState
from queued.store.queue.maintenance import Unblocked
from queued.system.inbox import next_multiple

BUSY_POLL_S = 0.05


class Notified(NamedTuple):
    handler: str  # It is empty when any handler may have work.


class DatabaseRestored(NamedTuple):
    pass


class CompletionsStored(NamedTuple):
    unblocked: Unblocked


class ResultsStored(NamedTuple):
    ready_queues: Collection[str]  # These have jobs that are pending again, with no delay.
    has_suspended: bool = False  # What such a job waits for may have happened already.


PassEvent: TypeAlias = Notified | DatabaseRestored | CompletionsStored | ResultsStored


def has_freed_jobs(unblocked: Unblocked) -> bool:
    """Whether any other job was waiting for the completions that gave this answer."""
    return bool(unblocked.released or unblocked.cancelled)


class QueuePoller:
    def __init__(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self._gap_s = 0.0
        self._woken = False
        self.poll_at = 0.0
        self.scan = ScanState()
        self.held_back = False  # Some jobs may be waiting for a limit or a worker, not for a slot.
        self.has_backlog = False  # The last claim left jobs behind.
        self.needs_free_slot = False  # The next job in line cannot be prefetched.

    def wake(self) -> None:
        self._woken, self.poll_at = True, 0

    def expect_work(self, now: float, within_s: float) -> None:
        """Look again soon, and then at growing gaps."""
        self._gap_s = within_s
        self.poll_at = min(self.poll_at, now + within_s)

    def after_claim(self, now: float, *, jobs: int, more: bool, busy: bool) -> None:
        """A busy daemon gets no notifications, so it keeps looking."""
        self.has_backlog, self.needs_free_slot = more, more and not jobs
        was_woken, self._woken = self._woken, False
        if not more:
            if jobs or was_woken:
                self._gap_s = 0.003 if busy else 0.05
            else:
                self._gap_s = self._gap_s * 3 or inf
            gap_s = min(self._gap_s, BUSY_POLL_S if busy else inf)
            next_poll = min(now + gap_s, next_multiple(now, self._interval_s))
            self.poll_at = min(next_poll, self.scan.incomplete_until)
