"""The pass: take the lock, recover, do the maintenance that is due, claim, unlock, dispatch."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Mapping, Sequence
from math import inf
from operator import attrgetter

from queued.config.settings import Config, Handler
from queued.errors import DatabaseUnavailable, QueuedError
from queued.logs import log
from queued.store.queue import claims
from queued.store.queue.claims import ClaimRequest
from queued.supervisor.claimed import Claim
from queued.supervisor.cluster.connection import SupervisorConnection
from queued.supervisor.cluster.lease import Lease
from queued.supervisor.cluster.recovery import Recovery
from queued.supervisor.cluster.state_dir import StateDir
from queued.supervisor.commands import HandOver
from queued.supervisor.dispatcher import Dispatcher
from queued.supervisor.events import JobsClaimed
from queued.supervisor.followers import FollowerClaims
from queued.supervisor.maintenance.schedules import (
    FireConfigSchedules,
    FireRuntimeSchedules,
    MarkRemovedSchedules,
)
from queued.supervisor.maintenance.tasks import CancelExpired, DeleteExpired, Promote, Task, Unblock
from queued.supervisor.outcome_writer import OutcomeWriter
from queued.supervisor.polling import (
    BUSY_POLL_S,
    CompletionsStored,
    DatabaseRestored,
    Notified,
    PassEvent,
    QueuePoller,
    ResultsStored,
)
from queued.supervisor.quotas import quota_of
from queued.supervisor.workers.pool import WorkerPool
from queued.system.inbox import Inbox, next_multiple

# Each look at the deadlines asks producers for notifications for a second longer than this.
_MAX_DEADLINES_INTERVAL_S = 2
# Above this rate, notifications would cost producers more than polling costs us.
_BUSY_WINDOW_S = 0.25
_BUSY_JOBS = 64
_LEASE_ENDED = "The daemon's lease has ended."
_due_at = attrgetter("due_at")


class ClaimPass:
    def __init__(
        self,
        inbox: Inbox[PassEvent],
        connection: SupervisorConnection,
        lease: Lease,
        state_dir: StateDir,
        dispatcher: Dispatcher,
        pool: WorkerPool,
        writer: OutcomeWriter,
        recovery: Recovery,
        extra_tasks: Sequence[Task],
    ) -> None:
        self._inbox = inbox
        self._connection = connection
        self._lease = lease
        self._state_dir = state_dir
        self._dispatcher = dispatcher
        self._slots = dispatcher.slots
        self._pool = pool
        self._writer = writer
        self._recovery = recovery
        self._followers = FollowerClaims(connection, lease, dispatcher, writer.output)
        self._hand_overs: deque[HandOver] = deque()
        self._cancel_expired, self._promote, self._unblock = CancelExpired(), Promote(), Unblock()
        self._runtime_schedules = FireRuntimeSchedules(lease)
        self._lasting_tasks = [self._cancel_expired, self._promote, self._unblock, *extra_tasks]
        self._tasks: list[Task] = []
        self._pollers: dict[str, QueuePoller] = {}
        self._handlers: dict[str, list[Handler]] = {}  # by queue
        self._poll_interval_s = inf
        self._deadlines_due_at = self._deadlines_read_at = 0.0
        self._busy_until = self._window_ends = 0.0
        self._claimed_in_window = 0
        self._stopping = False

    def configure(self, config: Config, queues: list[str], served: Mapping[str, Handler]) -> None:
        self._poll_interval_s = config.daemon.poll_interval.total_seconds()
        schedule_tasks = [
            FireConfigSchedules(config, self._lease),
            MarkRemovedSchedules(config, self._lease),
            self._runtime_schedules,
        ]
        self._tasks = [
            *(schedule_tasks if config.fires_schedules else ()),
            *self._lasting_tasks,
            DeleteExpired(config.retention),
        ]
        # In the order of names, so that all daemons lock limited handlers in one order.
        by_name = [served[name] for name in sorted(served)]
        self._handlers = {q: [h for h in by_name if h.queue == q] for q in sorted(queues)}
        self._pollers = {
            name: QueuePoller(config.queues[name].poll_interval.total_seconds())
            for name, handlers in self._handlers.items()
            if handlers
        }
        self._inbox.wake()

    def stop(self) -> None:
        self._stopping = True
        self._inbox.wake()

    async def run(self, *, once: bool) -> None:
        """With `once`, the caller holds the lock, and it returns when nothing is left to do."""
        while not self._stopping:
            self._read_inbox()
            is_finishing = once and self._writer.is_empty and not self._slots.all_batches()
            if not self._connection.is_up or not self._lease.is_held():
                if is_finishing and self._lease.problem:
                    raise self._lease.problem
                await self._inbox.sleep(1)
                continue
            try:
                await self._hand_over()
                if is_finishing:
                    if await self._nothing_is_left():
                        return
                elif (pass_at := self._next_pass_at()) > time.monotonic():
                    if not await self._followers.wait_for_job():
                        await self._inbox.sleep_until(pass_at)
                elif once:
                    await self._pass()
                elif self._state_dir.take_pass_lock():
                    await self._pass(unlock=True)
                else:
                    await asyncio.sleep(min(self._state_dir.skip_pass(), self._poll_interval_s))
            except QueuedError as error:
                self._lease.in_doubt = True
                if once and not isinstance(error, DatabaseUnavailable):
                    raise
                await self._connection.back_off(error, "a pass")

    def _read_inbox(self) -> None:
        for event in self._inbox.drain():
            match event:
                case HandOver():
                    self._hand_overs.append(event)
                case Notified("") | DatabaseRestored():
                    self._wake_all()
                case Notified(name):
                    route = self._slots.routes.get(name)
                    if route and route.handler.queue in self._pollers:
                        self._pollers[route.handler.queue].wake()
                case CompletionsStored(unblocked):
                    self._on_completions_stored(unblocked)
                case ResultsStored(ready_queues):
                    for name in self._pollers.keys() & ready_queues:
                        self._pollers[name].scan.restart()
                        self._pollers[name].wake()
                    self._wake_held_back()
                    self._read_deadlines_soon()

    def _on_completions_stored(self, unblocked: int | None) -> None:
        if unblocked is None:
            return self._wake_held_back()
        self._wake_all()
        if unblocked in (0, Unblock.BATCH_SIZE):  # There is more to do.
            self._unblock.due_at = 0

    def _wake_held_back(self) -> None:
        for poller in self._pollers.values():
            if poller.held_back:
                poller.wake()

    def _wake_all(self) -> None:
        for poller in self._pollers.values():
            poller.wake()
        self._read_deadlines_soon()

    def _read_deadlines_soon(self) -> None:
        gap_s = BUSY_POLL_S if time.monotonic() < self._busy_until else BUSY_POLL_S / 2
        self._deadlines_due_at = min(self._deadlines_due_at, self._deadlines_read_at + gap_s)

    def _next_pass_at(self) -> float:
        now = time.monotonic()
        at = min(self._deadlines_due_at, self._recovery.due_at, *map(_due_at, self._tasks))
        for name, poller in self._pollers.items():
            if poller.poll_at > now or (not self._writer.is_behind and self._room(name, now)[1]):
                at = min(at, poller.poll_at)
        return at

    def _room(self, queue: str, now: float) -> tuple[int, int]:
        free, jobs = self._slots.queues[queue].capacity(now)
        return (0, 0) if self._pollers[queue].needs_free_slot and not free else (free, jobs)

    async def _nothing_is_left(self) -> bool:
        self._cancel_expired.due_at = self._promote.due_at = self._unblock.due_at = 0
        self._wake_all()
        found_work = await self._pass()
        return not found_work and all(
            p.scan.incomplete_until == inf for p in self._pollers.values()
        )

    async def _pass(self, *, unlock: bool = False) -> bool:
        """Returns whether it found anything to do."""
        try:
            progressed = await self._maintain(time.monotonic())
            claimed = await self._claim()
        finally:
            if unlock:
                self._state_dir.release_pass_lock()
        for event in claimed:
            self._dispatcher.dispatch(event)
        now = time.monotonic()
        self._measure_rate(sum(len(event.jobs) for event in claimed), now)
        if now >= self._deadlines_due_at or (not claimed and now >= self._busy_until):
            await self._read_deadlines(now)
        else:
            due_at = self._deadlines_read_at + BUSY_POLL_S
            self._deadlines_due_at = min(self._deadlines_due_at, due_at)
        return progressed or bool(claimed)

    async def _hand_over(self) -> None:
        while self._hand_overs:
            order = self._hand_overs.popleft()
            poller = self._pollers.get(order.completion.claim.queue)
            is_wanted = poller is not None and not poller.needs_free_slot
            await self._followers.hand_over(order, is_wanted=is_wanted)

    async def _maintain(self, now: float) -> bool:
        progressed = await self._try("recovery", self._recovery.run(now))
        for task in self._tasks:
            if now >= task.due_at:
                task.due_at = now + 1  # This stands if it fails.
                progressed |= await self._try(task.name, task.run(self._connection, now))
        if progressed:
            self._wake_all()
        return progressed

    async def _try(self, name: str, work: Awaitable[bool]) -> bool:
        """Maintenance that fails must not keep jobs from being claimed."""
        try:
            return await work
        except (QueuedError, OSError) as error:
            if not self._connection.is_open:
                raise DatabaseUnavailable(str(error)) from None
            log.error("chore.failed", chore=name, error=str(error))
            return False

    async def _claim(self) -> list[JobsClaimed]:
        if self._lease.in_doubt:
            await self._recovery.resolve_doubt()
            self._wake_all()
        if self._stopping or self._writer.is_behind:
            return []
        now, routes, pollers = time.monotonic(), self._slots.routes, self._pollers
        due = [name for name, poller in pollers.items() if now >= poller.poll_at]
        if not (requests := [request for name in due if (request := self._request(name, now))]):
            return []
        lease, term = self._lease, self._lease.term
        with self._writer.offer() as write:
            claiming = claims.claim(lease.daemon_id, lease.epoch, requests, write.batches)
            results, write.answer = await self._connection.perform(claiming)
        if write.answer:
            self._on_completions_stored(write.answer.unblocked.done)
        elif write.batches:
            return []  # The completions were refused, and the claim with them.
        # If one completion has released one job, the next in its line or chain may be waiting too.
        has_released = len(write.batches) == 1 and write.answer and write.answer.unblocked.done
        followers = {}
        for request, result in zip(requests, results or (), strict=False):
            if has_released:
                followers[request.queue] = await self._followers.read(request, result)
            if not all(result.jobs.payloads):
                await self._connection.perform(claims.read_large_payloads(result.jobs))
        if not lease.is_held() or lease.term != term or results is None:
            raise DatabaseUnavailable(_LEASE_ENDED)  # Other daemons may have these jobs by now.
        now, claimed = time.monotonic(), []
        for request, result in zip(requests, results, strict=True):
            busy = now < self._busy_until
            pollers[request.queue].after_claim(
                now, jobs=len(result.jobs), more=result.more, busy=busy
            )
            if result.jobs:
                claim = Claim(result.token, request.queue, now, routes)
                behind = followers.get(request.queue, ())
                claimed.append(JobsClaimed(claim, result.jobs, result.for_free_slots, behind))
        return claimed

    def _request(self, queue: str, now: float) -> ClaimRequest | None:
        free, room = self._room(queue, now)
        if not room:
            return None
        poller, policy = self._pollers[queue], self._slots.queues[queue].policy
        unavailable = self._pool.unavailable()
        handlers = [h for h in self._handlers[queue] if h.name not in unavailable]
        poller.held_back = bool(unavailable) or any(h.is_limited for h in handlers)
        quotas = [
            quota_of(handler, may_prefetch=policy.may_prefetch(handler)) for handler in handlers
        ]
        return ClaimRequest(queue, free, room, quotas, poller.scan)

    def _measure_rate(self, claimed: int, now: float) -> None:
        if now >= self._window_ends:
            self._window_ends, self._claimed_in_window = now + _BUSY_WINDOW_S, 0
        self._claimed_in_window += claimed
        if self._claimed_in_window > _BUSY_JOBS:
            if now >= self._busy_until:
                self._expect_work(now, BUSY_POLL_S)
            self._busy_until = now + _BUSY_WINDOW_S

    def _expect_work(self, now: float, within_s: float) -> None:
        for poller in self._pollers.values():
            poller.expect_work(now, within_s)

    async def _read_deadlines(self, now: float) -> None:
        """Learns when each task is next due, so that an idle pass sends nothing else."""
        busy = now < self._busy_until
        gap_s = min(self._poll_interval_s, _MAX_DEADLINES_INTERVAL_S)
        self._deadlines_read_at = now
        self._deadlines_due_at = now + BUSY_POLL_S if busy else next_multiple(now, gap_s)
        served = [handler for handlers in self._handlers.values() for handler in handlers]
        rated = [(h, rate) for h in served if (rate := h.rate_limit)]
        per_tenant = [(h, rate) for h in served if (rate := h.rate_limit_per_tenant)]
        names = ([h.name for h, _ in each] for each in (rated, per_tenant))
        listen_s = None if busy else _MAX_DEADLINES_INTERVAL_S + 1
        deadlines = await self._connection.perform(
            claims.next_deadlines(self._lease.daemon_id, listen_s, *names)
        )
        now = time.monotonic()
        self._recovery.expect(deadlines.stale_in_s, now)
        self._promote.expect(deadlines.due_in_s, now)
        self._cancel_expired.expect(deadlines.expiry_in_s, now)
        self._runtime_schedules.expect(deadlines.slot_in_s, now)
        if deadlines.unblocks:
            self._unblock.expect(0, now)
        for (handler, rate), age_s in zip(
            rated + per_tenant, deadlines.oldest_permits_s, strict=True
        ):
            poller = self._pollers.get(handler.queue)
            # The age is minus infinity while the oldest permit's job has not started.
            if poller and age_s is not None:
                left_s = rate.window.total_seconds() - max(age_s, 0)
                if left_s > -0.1:
                    poller.poll_at = min(poller.poll_at, now + max(left_s, 0.005))
        if not busy and not deadlines.was_listening:  # Some commits may have sent no notification.
            self._expect_work(now, 0.005)
