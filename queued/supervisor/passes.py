"""The pass: take the lock, recover, do the chores that are due, claim, unlock, hand out."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable
from math import inf

from queued.config.settings import Config
from queued.errors import DatabaseUnavailable, QueuedError
from queued.logs import log
from queued.store.queue import claims
from queued.store.queue.claims import Demand, Supply
from queued.supervisor.alarm import Alarm
from queued.supervisor.chores import Chore, Expire, Promote, Unblock
from queued.supervisor.demand import BUSY_POLL_S, next_multiple
from queued.supervisor.lease import Lease
from queued.supervisor.link import Link
from queued.supervisor.queue import Queue
from queued.supervisor.recorder import Recorder, Stored
from queued.supervisor.recovery import Recovery
from queued.supervisor.schedules import Schedules
from queued.supervisor.state_dir import StateDir

_OUTLOOK_GAP_S = 2  # the longest; each asks producers for wake-ups for a second longer than this
# Above this rate wake-ups would cost producers more than polling costs us.
_BUSY_WINDOW_S = 0.25
_BUSY_JOBS = 64
_SKIP_LOG_GAP_S = 5


class Passes:
    def __init__(
        self,
        link: Link,
        lease: Lease,
        state_dir: StateDir,
        queues: dict[str, Queue],
        recorder: Recorder,
        recovery: Recovery,
        *,
        once: bool,
    ) -> None:
        self._link = link
        self._lease = lease
        self._state_dir = state_dir
        self._queues = queues
        self._recorder = recorder
        self._recovery = recovery
        self._once = once
        self.alarm = Alarm()
        self.stopping = False
        self._promote, self._unblock = Promote(), Unblock()
        self.extra_chores: list[Chore] = []
        self._outlook_at = self._last_outlook = 0.0
        self._busy_until = self._window_ends = 0.0
        self._claimed_in_window = 0
        self._skips = 0
        self._skip_logged_at = -inf

    def configure(self, config: Config) -> None:
        self._poll_interval_s = config.daemon.poll_interval.total_seconds()
        self._chores = [
            Schedules(config, self._lease.database_time),
            self._promote,
            self._unblock,
            Expire(config.retention),
            *self.extra_chores,
        ]
        self.alarm.ring()

    def wake_all(self) -> None:
        for queue in self._queues.values():
            queue.wake()
        self.look_soon()

    def look_soon(self) -> None:
        gap_s = BUSY_POLL_S if time.monotonic() < self._busy_until else BUSY_POLL_S / 2
        self._outlook_at = min(self._outlook_at, self._last_outlook + gap_s)
        self.alarm.ring()

    def on_stored(self, stored: Stored) -> None:
        for queue in self._queues.values():
            if queue.held_back or queue.name in stored.ready_queues:
                queue.wake()
        if stored.unblocks:
            self._unblock.due_at = 0
        elif stored.unblocks is None:
            self.look_soon()
        self.alarm.ring()

    async def run(self) -> None:
        while not self.stopping:
            if not self._lease.up.is_set() or not self._lease.holds():
                if self._once and self._lease.problem and self._is_idle():
                    raise self._lease.problem
                await self.alarm.sleep(1)
                continue
            try:
                if self._once and self._is_idle():
                    if await self._nothing_is_left():
                        return
                elif (wait_s := self._next_pass_at() - time.monotonic()) > 0:
                    await self.alarm.sleep(wait_s)
                else:
                    await self._take_turn()
            except QueuedError as error:
                self._recovery.in_doubt = True
                if self._once and not isinstance(error, DatabaseUnavailable):
                    raise
                await self._link.rest_after(error, "a pass")

    def _next_pass_at(self) -> float:
        now = time.monotonic()
        times = [self._outlook_at, self._recovery.due_at, *(c.due_at for c in self._chores)]
        if not self._recorder.is_behind:
            times += [queue.next_claim_at(now) for queue in self._queues.values()]
        return min(times)

    def _is_idle(self) -> bool:
        return self._recorder.is_empty and not any(
            queue.batches or queue.backlog for queue in self._queues.values()
        )

    async def _nothing_is_left(self) -> bool:
        self._promote.due_at = self._unblock.due_at = 0
        self.wake_all()
        return not await self._take_turn() and all(
            queue.appetite.saw_everything for queue in self._queues.values()
        )

    async def _take_turn(self) -> bool:
        """Returns whether it found anything to do."""
        if not self._state_dir.take_turn():
            await self._skip()
            return False
        self._skips = 0
        try:
            progressed = await self._tend(time.monotonic())
            claimed = await self._claim(time.monotonic())
        finally:
            if not self._once:
                self._state_dir.end_turn()
        count = self._hand_out(claimed)
        now = time.monotonic()
        if now >= self._outlook_at or (not count and now >= self._busy_until):
            await self._look_ahead(now)
        else:
            self._outlook_at = min(self._outlook_at, self._last_outlook + BUSY_POLL_S)
        return progressed or count > 0

    async def _skip(self) -> None:
        now = time.monotonic()
        self._skips += 1
        # Daemons that share the lock meet at it often, for a moment. That is no news.
        if self._skips > 4 and now > self._skip_logged_at + _SKIP_LOG_GAP_S:
            self._skip_logged_at = now
            log_skipped(self._state_dir)
        await asyncio.sleep(min(0.001 * 2 ** min(self._skips, 8), self._poll_interval_s))

    async def _tend(self, now: float) -> bool:
        progressed = await self._attempt("recovery", self._recovery.run(now))
        for chore in self._chores:
            if now >= chore.due_at:
                chore.due_at = now + 1  # if it fails
                progressed |= await self._attempt(type(chore).__name__, chore.run(self._link, now))
        if progressed:
            self.wake_all()
        return progressed

    async def _attempt(self, what: str, work: Awaitable[bool]) -> bool:
        """Upkeep that fails must not keep jobs from being claimed."""
        try:
            return await work
        except (QueuedError, OSError) as error:
            if self._link.connection is None or self._link.connection.closed:
                raise DatabaseUnavailable(str(error)) from None
            log.error("chore.failed", chore=what.lower(), error=str(error))
            return False

    async def _claim(self, now: float) -> list[tuple[Demand, Supply]]:
        if self._recovery.in_doubt:
            await self._recovery.resolve_doubt()
            self.wake_all()
        if self.stopping or self._recorder.is_behind:
            return []
        demands = [d for _, q in sorted(self._queues.items()) if (d := q.demand(now))]
        if not demands:
            return []
        daemon_id = self._lease.daemon_id
        supplies = await self._link.perform(claims.claim(daemon_id, self._recovery.epoch, demands))
        if daemon_id != self._lease.daemon_id:  # given up meanwhile: others may have these jobs
            raise DatabaseUnavailable("The daemon's lease has ended.")
        return list(zip(demands, supplies, strict=True))

    def _hand_out(self, claimed: list[tuple[Demand, Supply]]) -> int:
        now = time.monotonic()
        busy = now < self._busy_until
        count = sum(self._queues[d.queue].supply(d, supply, busy=busy) for d, supply in claimed)
        if now >= self._window_ends:
            self._window_ends, self._claimed_in_window = now + _BUSY_WINDOW_S, 0
        self._claimed_in_window += count
        if self._claimed_in_window > _BUSY_JOBS:
            self._busy_until = now + _BUSY_WINDOW_S
            if not busy:
                self._poll_all_within(now, BUSY_POLL_S)
        if any(supply.token is None for _, supply in claimed):
            raise DatabaseUnavailable("The daemon's lease has ended.")
        return count

    def _poll_all_within(self, now: float, seconds: float) -> None:
        for queue in self._queues.values():
            queue.appetite.expect_work(now, seconds)

    async def _look_ahead(self, now: float) -> None:
        busy = now < self._busy_until
        self._last_outlook = now
        gap_s = min(self._poll_interval_s, _OUTLOOK_GAP_S)
        self._outlook_at = now + BUSY_POLL_S if busy else next_multiple(now, gap_s)
        rated = [(q, h) for q in self._queues.values() for h in q.handlers if h.rate_limit]
        sleep_s = None if busy else _OUTLOOK_GAP_S + 1
        outlook = await self._link.perform(
            claims.outlook(self._lease.daemon_id, sleep_s, [h.name for _, h in rated])
        )
        now = time.monotonic()
        self._recovery.expect(outlook.stale_in_s, now)
        self._promote.expect(outlook.due_in_s, now)
        if outlook.unblocks:
            self._unblock.expect(0, now)
        for (queue, handler), age_s in zip(rated, outlook.oldest_permits_s, strict=True):
            assert handler.rate_limit
            if age_s is not None:  # minus infinity while the oldest permit's job has not started
                left_s = handler.rate_limit.window.total_seconds() - max(age_s, 0)
                if left_s > -0.1:
                    queue.appetite.poll_at = min(queue.appetite.poll_at, now + max(left_s, 0.005))
        if not busy and not outlook.was_heard:  # for commits that sent no wake-up
            self._poll_all_within(now, 0.005)


def log_skipped(state_dir: StateDir) -> None:
    log.info(
        "pass.skipped",
        reason="another process holds the lock",
        lock=str(state_dir.path / "pass.lock"),
    )
