"""The pass: take the lock, recover, do the maintenance that is due, claim, unlock, dispatch."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Sequence
from math import inf

from queued.config.settings import Config
from queued.errors import DatabaseUnavailable, InvalidValue, QueuedError
from queued.logs import log
from queued.store.driver.connection import LockBusy
from queued.store.queue import claims
from queued.store.queue.claims import ClaimRequest
from queued.supervisor.claimed import Claim
from queued.supervisor.cluster.connection import SupervisorConnection
from queued.supervisor.cluster.lease import Lease
from queued.supervisor.cluster.recovery import Recovery
from queued.supervisor.cluster.state_dir import StateDir
from queued.supervisor.dispatcher import Dispatcher
from queued.supervisor.events import JobsClaimed
from queued.supervisor.guests import GuestHandlers
from queued.supervisor.maintenance.retention import DeleteExpired
from queued.supervisor.maintenance.schedules import (
    FireConfigSchedules,
    MarkRemovedSchedules,
)
from queued.supervisor.maintenance.tasks import Task
from queued.supervisor.outcome_writer import OutcomeWriter
from queued.supervisor.pass_timing import PassTiming
from queued.supervisor.polling import BUSY_POLL_S, PassEvent
from queued.supervisor.quotas import lines_of, quotas_of
from queued.supervisor.workers.pool import WorkerPool
from queued.system.inbox import Inbox

_LEASE_ENDED = "The daemon's lease has ended."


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
        guests: GuestHandlers,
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
        self._guests = guests
        self._has_new_lines = False
        self._timing = PassTiming(connection, lease, dispatcher.slots, recovery)
        self._lasting_tasks = [*self._timing.tasks, *extra_tasks]
        self._tasks: list[Task] = []
        self._stopping = False

    def configure(self, config: Config, queues: list[str]) -> None:
        loaded = {name: route.handler for name, route in self._slots.routes.items()}
        self._timing.configure(config, queues, loaded)
        self._guests.configure({n: h for n, h in config.handlers.items() if n not in loaded})
        schedule_tasks = [
            FireConfigSchedules(config, self._lease),
            MarkRemovedSchedules(config, self._lease),
            self._timing.runtime_schedules,
        ]
        self._tasks = [
            *(schedule_tasks if config.fires_schedules else ()),
            *self._lasting_tasks,
            DeleteExpired(config.retention),
        ]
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
                if is_finishing:
                    if await self._nothing_is_left():
                        return
                elif (pass_at := self._next_pass_at()) > time.monotonic():
                    await self._inbox.sleep_until(pass_at)
                elif once:
                    await self._pass()
                elif self._state_dir.take_pass_lock():
                    await self._pass(unlock=True)
                else:
                    await asyncio.sleep(
                        min(self._state_dir.skip_pass(), self._timing.poll_interval_s)
                    )
            except QueuedError as error:
                self._lease.in_doubt = True
                if once and not isinstance(error, DatabaseUnavailable):
                    raise
                await self._connection.back_off(error, "a pass")

    def _read_inbox(self) -> None:
        for event in self._inbox.drain():
            self._timing.on_event(event)

    def _next_pass_at(self) -> float:
        now = time.monotonic()
        at = min(
            self._timing.deadlines_due_at, self._recovery.due_at, *(t.due_at for t in self._tasks)
        )
        for name, poller in self._timing.pollers.items():
            poll_at = poller.poll_at
            if poller.has_backlog:
                poll_at = max(poll_at, self._slots.queues[name].expects_free_slots_until())
            if poll_at > now or (not self._writer.is_behind and self._room(name, now)[1]):
                at = min(at, poll_at)
        return at

    def _room(self, queue: str, now: float) -> tuple[int, int]:
        free, jobs = self._slots.queues[queue].capacity(now)
        return (0, 0) if self._timing.pollers[queue].needs_free_slot and not free else (free, jobs)

    async def _nothing_is_left(self) -> bool:
        self._timing.make_all_due()
        self._has_new_lines = False
        found_work = await self._pass() or self._has_new_lines or await self._guests.wait()
        return not found_work and all(
            p.scan.incomplete_until == inf for p in self._timing.pollers.values()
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
        await self._timing.after_pass(sum(len(event.jobs) for event in claimed))
        return progressed or bool(claimed)

    async def _maintain(self, now: float) -> bool:
        progressed = await self._try("recovery", self._recovery.run(now))
        for task in self._tasks:
            if now >= task.due_at:
                task.due_at = now + 1  # This stands if it fails.
                progressed |= await self._try(task.name, task.run(self._connection, now))
        if progressed:
            self._timing.wake_all()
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
            self._timing.wake_all()
        if self._stopping or self._writer.is_behind:
            return []
        now, routes, pollers = time.monotonic(), self._slots.routes, self._timing.pollers
        due = [name for name, poller in pollers.items() if now >= poller.poll_at]
        if not (requests := [request for name in due if (request := self._request(name, now))]):
            return []
        lease, term = self._lease, self._lease.term
        entries, answer = self._writer.take_for_claim(), None
        completions = [entry.to_store() for entry in entries]
        try:
            claiming = claims.claim(lease.daemon_id, lease.epoch, requests, completions)
            results, answer = await self._connection.perform(claiming)
        except (LockBusy, InvalidValue):
            if not completions:
                raise
            return []  # The completions may be the cause, so the next claim goes without them.
        finally:
            self._writer.after_claim(entries, answer)
        for result in results or ():
            if not all(result.jobs.payloads):
                await self._connection.perform(claims.read_large_payloads(result.jobs))
        if not lease.is_held() or lease.term != term or results is None:
            raise DatabaseUnavailable(_LEASE_ENDED)  # Other daemons may have these jobs by now.
        now, claimed = time.monotonic(), []
        for request, result in zip(requests, results, strict=True):
            busy = self._timing.is_busy(now)
            pollers[request.queue].after_claim(
                now, jobs=len(result.jobs), more=result.more, busy=busy
            )
            if result.has_rivals:
                pollers[request.queue].expect_work(now, BUSY_POLL_S)
            if result.has_new_lines:
                pollers[request.queue].wake()
            self._guests.want(request.scan.routed.values())
            self._has_new_lines |= result.has_new_lines
            if result.jobs:
                claim = Claim(result.token, request.queue, now, routes)
                claimed.append(JobsClaimed(claim, result.jobs, result.for_free_slots))
        return claimed

    def _request(self, queue: str, now: float) -> ClaimRequest | None:
        free, room = self._room(queue, now)
        if not room:
            return None
        poller, policy = self._timing.pollers[queue], self._slots.queues[queue].policy
        unavailable = self._pool.unavailable()
        lines = lines_of(queue, self._timing.handlers, poller.scan)
        lines = {line: each for line, each in lines.items() if each.name not in unavailable}
        quotas = quotas_of(lines, policy.may_prefetch)
        poller.held_back = bool(unavailable) or any(q.limits or q.tenant_limits for q in quotas)
        return ClaimRequest(queue, free, room, quotas, poller.scan)
