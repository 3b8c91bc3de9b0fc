"""Reads ahead along a serial line or a chain, and claims each job as the one before it completes.

The claim pass calls this, so that no hand-over is under way while it resolves a doubt.
"""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from math import inf

from queued.errors import InvalidValue
from queued.protocol.jobs import Follower
from queued.store.driver.connection import LockBusy
from queued.store.queue import followers
from queued.store.queue.claims import ClaimRequest, ClaimResult
from queued.supervisor.cluster.connection import SupervisorConnection
from queued.supervisor.cluster.lease import Lease
from queued.supervisor.commands import HandOver
from queued.supervisor.dispatcher import Dispatcher
from queued.supervisor.events import HandOverAnswered
from queued.supervisor.outcome_writer import to_store
from queued.supervisor.output_writer import OutputWriter

# Each such batch commits by itself. With more of them, a claim that serves them all costs less.
_MAX_BATCHES = 3
# Reading a job costs about 5 µs, so a queue reads far ahead only after it has used its last read.
_MIN_READ = 64
_READ_FOR_EACH_USED = 8
_WAIT_AFTER_UNUSED_S = 0.02
# While such a batch is the daemon's only one, it blocks for this long on the database or the worker
# before it yields. Going through the event loop for each of them would cost 5% of the rate.
_BLOCK_MS = 1


class FollowerClaims:
    def __init__(
        self,
        connection: SupervisorConnection,
        lease: Lease,
        dispatcher: Dispatcher,
        output: OutputWriter,
    ) -> None:
        self._connection = connection
        self._lease = lease
        self._dispatcher = dispatcher
        self._output = output
        self._read_at: dict[str, float] = {}  # by queue
        self._used: Counter[str] = Counter()  # by queue, since its last read
        self._granted: HandOver | None = None

    async def read(self, request: ClaimRequest, result: ClaimResult) -> list[Follower]:
        """If the claim took one job, the followers that its worker could run straight after it."""
        if len(result.jobs) != 1 or result.more or result.for_free_slots:
            return []
        count = self._count_to_read(request.queue)
        handlers = self._handlers_like(result.jobs.names[0], request) if count else []
        if result.jobs.names[0] not in handlers:
            return []
        self._read_at[request.queue], self._used[request.queue] = time.monotonic(), 0
        return await self._connection.perform(followers.read(result.jobs.ids[0], handlers, count))

    def _count_to_read(self, queue: str) -> int:
        slots, used = self._dispatcher.slots, self._used[queue]
        if not used and time.monotonic() - self._read_at.get(queue, -inf) < _WAIT_AFTER_UNUSED_S:
            return 0
        if sum(bool(batch.followers) for batch in slots.batches.values()) >= _MAX_BATCHES:
            return 0
        return min(slots.queues[queue].max_followers, max(_MIN_READ, used * _READ_FOR_EACH_USED))

    def _handlers_like(self, name: str, request: ClaimRequest) -> list[str]:
        """The handlers that can share a batch with this one, and need no count for a limit."""
        routes = self._dispatcher.slots.routes  # A reload may have changed them during the claim.
        return [
            quota.name
            for quota in (request.quotas if name in routes else ())
            if quota.may_prefetch
            and (route := routes.get(quota.name))
            and route.worker_kind == routes[name].worker_kind
            and not route.handler.is_limited
        ]

    async def hand_over(self, order: HandOver, *, is_wanted: bool) -> None:
        """Answers Slots in any case. After a no, the completion is stored like any other."""
        is_claimed = False
        try:
            is_claimed = is_wanted and not self._lease.in_doubt and await self._claim(order)
        except (LockBusy, InvalidValue):
            pass  # Nothing was stored, and the usual way deals with either.
        finally:
            self._dispatcher.dispatch(HandOverAnswered(order, is_claimed))
        self._granted = order if is_claimed else None

    async def wait_for_job(self) -> bool:
        """Stands in for the pass's sleep just after a hand-over, and returns whether it did."""
        order, self._granted = self._granted, None
        if order:
            await asyncio.sleep(0)  # Other tasks take their turn while the worker starts the job.
            if worker := self._only_worker(order):
                self._dispatcher.wait_for_report(worker, _BLOCK_MS)
        return order is not None

    async def _claim(self, order: HandOver) -> bool:
        lease, done, follower = self._lease, to_store(order.completion), order.follower
        handler = order.completion.claim.routes[follower.name].handler
        if unstored := self._output.unstored_among([(done.ids[0], done.claim)]):
            await self._output.store(unstored)
        block_ms = _BLOCK_MS if self._only_worker(order) else 0
        is_claimed = await self._connection.perform(
            followers.hand_over(lease.daemon_id, lease.epoch, done, follower.id, handler, block_ms)
        )
        self._used[handler.queue] += is_claimed
        return is_claimed

    def _only_worker(self, order: HandOver) -> int | None:
        """The worker of this batch, if the daemon runs no other."""
        batches = self._dispatcher.slots.batches
        return batches[order.batch].worker if batches.keys() == {order.batch} else None
