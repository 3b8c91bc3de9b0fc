"""The maintenance tasks. Each does one bounded batch of work, when it is due."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from math import inf
from typing import ClassVar

from queued.logs import log
from queued.store.queue import maintenance
from queued.supervisor import job_log
from queued.supervisor.cluster.connection import SupervisorConnection
from queued.system.inbox import next_multiple


class Task(ABC):
    name: ClassVar[str]

    def __init__(self) -> None:
        self.due_at = 0.0  # on the monotonic clock
        self._not_before = self._pause_s = 0.0

    @abstractmethod
    async def run(self, connection: SupervisorConnection, now: float) -> bool:
        """Sets `due_at`, and returns whether jobs may have become ready."""

    def expect(self, in_s: float | None, now: float) -> None:
        """The database says that there will be work after so long, or None for never."""
        self.due_at = inf if in_s is None else max(now + in_s, self._not_before)

    def _after_batch(self, progressed: bool, *, more: bool, now: float) -> bool:
        """Sets `due_at`, and returns `progressed`."""
        # If due work could not be done, another transaction has done it or locked it. That is
        # usually one of our own, and brief, so the first pause is short.
        self._pause_s = 0 if progressed else min(2 * self._pause_s or 0.001, 0.05)
        self._not_before = now + self._pause_s
        self.due_at = 0 if more else inf
        return progressed


class Promote(Task):
    """Makes the jobs whose time has come ready."""

    name = "promote"
    BATCH_SIZE = 5000

    async def run(self, connection: SupervisorConnection, now: float) -> bool:
        promoted = await connection.perform(maintenance.promote(self.BATCH_SIZE))
        return self._after_batch(promoted > 0, more=promoted == self.BATCH_SIZE, now=now)


class CancelExpired(Task):
    """Cancels the pending jobs that did not start in time."""

    name = "cancelexpired"
    BATCH_SIZE = 2000  # About 20 ms of work, which is how long a claim may have to wait.

    async def run(self, connection: SupervisorConnection, now: float) -> bool:
        counts = await connection.perform(maintenance.cancel_expired(self.BATCH_SIZE))
        for handler, count in counts.items():
            log.info("jobs.expired", handler=handler, count=count)
        return self._after_batch(
            bool(counts), more=sum(counts.values()) == self.BATCH_SIZE, now=now
        )


class Unblock(Task):
    """Releases the jobs that have waited for their parents or their key."""

    name = "unblock"
    BATCH_SIZE = 1000

    async def run(self, connection: SupervisorConnection, now: float) -> bool:
        done, _, cancelled = await connection.perform(maintenance.unblock(self.BATCH_SIZE))
        job_log.cancelled_by_parents(cancelled)
        return self._after_batch(
            bool(done), more=done == self.BATCH_SIZE or bool(cancelled), now=now
        )


class ApplyDeferred(Task):
    """Carries out the enqueues that producers have left for a daemon."""

    name = "applydeferred"

    def __init__(self) -> None:
        super().__init__()
        self._after_id = 0  # Going round keeps keys that are locked from holding up the others.

    async def run(self, connection: SupervisorConnection, now: float) -> bool:
        done, last_id = await connection.perform(maintenance.apply_deferred(self._after_id))
        self._after_id = last_id or 0
        return self._after_batch(done > 0, more=last_id is not None, now=now)


class RetryDependants(Task):
    """Makes the dependants of retried jobs follow."""

    name = "retrydependants"

    async def run(self, connection: SupervisorConnection, now: float) -> bool:
        done = await connection.perform(maintenance.retry_dependants())
        return self._after_batch(done > 0, more=done > 0, now=now)


class CountWaiting(Task):
    """For `systemctl status`."""

    name = "countwaiting"
    BATCH_SIZE = 10_000

    def __init__(self) -> None:
        super().__init__()
        self.text = "0"

    async def run(self, connection: SupervisorConnection, now: float) -> bool:
        began = time.monotonic()
        count = await connection.perform(maintenance.count_waiting(self.BATCH_SIZE + 1))
        self.text = f"over {self.BATCH_SIZE:,}" if count > self.BATCH_SIZE else f"{count:,}"
        self.due_at = next_multiple(now + 50 * (time.monotonic() - began), 4)
        return False
