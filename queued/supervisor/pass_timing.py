"""When the next pass is due: for each queue, and for the maintenance that has a deadline."""

from __future__ import annotations

import time
from collections.abc import Mapping
from math import inf

from queued.config.settings import Config, Handler
from queued.store.queue import claims
from queued.store.queue.maintenance import Unblocked
from queued.supervisor.cluster.connection import SupervisorConnection
from queued.supervisor.cluster.lease import Lease
from queued.supervisor.cluster.recovery import Recovery
from queued.supervisor.maintenance.schedules import FireRuntimeSchedules
from queued.supervisor.maintenance.tasks import (
    ApplyDeferred,
    CancelExpired,
    Promote,
    RetryDependants,
    Task,
    Unblock,
)
from queued.supervisor.polling import (
    BUSY_POLL_S,
    CompletionsStored,
    DatabaseRestored,
    Notified,
    PassEvent,
    QueuePoller,
    ResultsStored,
    has_freed_jobs,
)
from queued.supervisor.quotas import limits_per_tenant, total_limits
from queued.supervisor.slots.machine import Slots
from queued.system.inbox import next_multiple

# Each look at the deadlines asks producers for notifications for a second longer than this.
_MAX_DEADLINES_INTERVAL_S = 2
# Above this rate, notifications would cost producers more than polling costs us.
_BUSY_WINDOW_S = 0.25
_BUSY_JOBS = 64


class PassTiming:
    def __init__(
        self, connection: SupervisorConnection, lease: Lease, slots: Slots, recovery: Recovery
    ) -> None:
        self._connection = connection
        self._lease = lease
        self._slots = slots
        self._recovery = recovery
        self._cancel_expired, self._promote, self._unblock = CancelExpired(), Promote(), Unblock()
        self._apply_deferred, self._retry_dependants = ApplyDeferred(), RetryDependants()
        self.runtime_schedules = FireRuntimeSchedules(lease)
        self.tasks: list[Task] = [
            self._apply_deferred,
            self._retry_dependants,
            self._cancel_expired,
            self._promote,
            self._unblock,
        ]
        self.pollers: dict[str, QueuePoller] = {}
        self.handlers: Mapping[str, Handler] = {}
        self.poll_interval_s = inf
        self.deadlines_due_at = self._deadlines_read_at = 0.0
        self._busy_until = self._window_ends = 0.0
        self._claimed_in_window = 0
        self._last_pause_end: float | None = None

    def configure(self, config: Config, queues: list[str], served: Mapping[str, Handler]) -> None:
        self.poll_interval_s = config.daemon.poll_interval.total_seconds()
        self.handlers = served
        self.pollers = {
            name: QueuePoller(config.queues[name].poll_interval.total_seconds())
            for name in sorted(queues)
        }

    def on_event(self, event: PassEvent) -> None:
        match event:
            case Notified("") | DatabaseRestored():
                self.wake_all()
            case Notified(name):
                route = self._slots.routes.get(name)
                if route and route.handler.queue in self.pollers:
                    self.pollers[route.handler.queue].wake()
            case CompletionsStored(unblocked):
                self._on_completions_stored(unblocked)
            case ResultsStored(ready_queues, has_suspended):
                if has_suspended:
                    self._unblock.due_at = 0
                    self.wake_all()  # A busy daemon gets no notification of the job's children.
                for name in self.pollers.keys() & ready_queues:
                    self.pollers[name].scan.restart()
                    self.pollers[name].wake()
                self._wake_held_back()
                self._read_deadlines_soon()

    def _on_completions_stored(self, unblocked: Unblocked) -> None:
        if has_freed_jobs(unblocked):
            self.wake_all()
        else:
            self._wake_held_back()
        if unblocked.done in (0, Unblock.BATCH_SIZE):  # There is more to do.
            self._unblock.due_at = 0

    def _held_back(self) -> list[QueuePoller]:
        return [poller for poller in self.pollers.values() if poller.held_back]

    def _wake_held_back(self) -> None:
        for poller in self._held_back():
            poller.wake()

    def wake_all(self) -> None:
        for poller in self.pollers.values():
            poller.wake()
        self._read_deadlines_soon()

    def _read_deadlines_soon(self) -> None:
        gap_s = BUSY_POLL_S if time.monotonic() < self._busy_until else BUSY_POLL_S / 2
        self.deadlines_due_at = min(self.deadlines_due_at, self._deadlines_read_at + gap_s)

    def make_all_due(self) -> None:
        for task in self.tasks:
            task.due_at = 0
        self.wake_all()

    def is_busy(self, now: float) -> bool:
        return now < self._busy_until

    async def after_pass(self, claimed: int) -> None:
        """`claimed` is the number of jobs that the pass has claimed."""
        now = time.monotonic()
        self._measure_rate(claimed, now)
        if now >= self.deadlines_due_at or (not claimed and now >= self._busy_until):
            await self._read_deadlines(now)
        else:
            due_at = self._deadlines_read_at + BUSY_POLL_S
            self.deadlines_due_at = min(self.deadlines_due_at, due_at)

    def _measure_rate(self, claimed: int, now: float) -> None:
        if now >= self._window_ends:
            self._window_ends, self._claimed_in_window = now + _BUSY_WINDOW_S, 0
        self._claimed_in_window += claimed
        if self._claimed_in_window > _BUSY_JOBS:
            if now >= self._busy_until:
                self._expect_work(now, BUSY_POLL_S)
            self._busy_until = now + _BUSY_WINDOW_S

    def _expect_work(self, now: float, within_s: float) -> None:
        for poller in self.pollers.values():
            poller.expect_work(now, within_s)

    async def _read_deadlines(self, now: float) -> None:
        """Learns when each task is next due, so that an idle pass sends nothing else."""
        busy = self.is_busy(now)
        gap_s = min(self.poll_interval_s, _MAX_DEADLINES_INTERVAL_S)
        self._deadlines_read_at = now
        self.deadlines_due_at = now + BUSY_POLL_S if busy else next_multiple(now, gap_s)
        rated, per_tenant = (
            list({rule for each in self.handlers.values() for rule in rules(each) if rule.rate})
            for rules in (total_limits, limits_per_tenant)
        )
        names = ([rule.name for rule in each] for each in (rated, per_tenant))
        listen_s = None if busy else _MAX_DEADLINES_INTERVAL_S + 1
        deadlines = await self._connection.perform(
            claims.next_deadlines(self._lease.daemon_id, listen_s, *names)
        )
        now = time.monotonic()
        self._recovery.expect(deadlines.stale_in_s, now)
        self._promote.expect(deadlines.due_in_s, now)
        self._cancel_expired.expect(deadlines.expiry_in_s, now)
        self.runtime_schedules.expect(deadlines.slot_in_s, now)
        self._follow_pauses(deadlines, now)
        for task, has_work in (
            (self._unblock, deadlines.unblocks),
            (self._apply_deferred, deadlines.has_deferred),
            (self._retry_dependants, deadlines.has_retried),
        ):
            if has_work:
                task.expect(0, now)
        for rule, age_s in zip(rated + per_tenant, deadlines.oldest_permits_s, strict=True):
            # The age is minus infinity while the oldest permit's job has not started.
            if age_s is not None and (left_s := (rule.window_s or 0) - max(age_s, 0)) > -0.1:
                for poller in self._held_back():
                    poller.poll_at = min(poller.poll_at, now + max(left_s, 0.005))
        if not busy and not deadlines.was_listening:  # Some commits may have sent no notification.
            self._expect_work(now, 0.005)

    def _follow_pauses(self, deadlines: claims.Deadlines, now: float) -> None:
        """Nobody sends a notification when a pause ends by itself."""
        if deadlines.pause_ends_in_s is not None:
            self.deadlines_due_at = min(self.deadlines_due_at, now + deadlines.pause_ends_in_s)
        if deadlines.last_pause_end != self._last_pause_end:
            self._last_pause_end = deadlines.last_pause_end
            self.wake_all()
