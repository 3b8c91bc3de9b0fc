"""Reads ahead along a serial line or a chain, and claims each job as the one before it completes.

The claim pass calls this, so that no hand-over is under way while it resolves a doubt.
"""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from math import inf

from queued.config.settings import Handler
from queued.errors import InvalidValue
from queued.protocol.jobs import JobList, Successor
from queued.store.driver.connection import LockBusy
from queued.store.queue import successors
from queued.supervisor.cluster.connection import SupervisorConnection
from queued.supervisor.cluster.lease import Lease
from queued.supervisor.commands import HandOver
from queued.supervisor.dispatcher import Dispatcher
from queued.supervisor.events import HandOverAnswered
from queued.supervisor.outcome_writer import to_store
from queued.supervisor.output_writer import OutputWriter

# Each such batch commits by itself. With more of them, a claim that serves them all costs less.
_MAX_BATCHES = 3
_MIN_READ = 64
_READ_FOR_EACH_USED = 8
_WAIT_AFTER_UNUSED_READ_S = 0.02
# While such a batch is the daemon's only one, it blocks for this long on the database or the worker
# before it yields. Going through the event loop for each of them would cost a tenth of the rate.
_BLOCK_MS = 1


class SuccessorClaims:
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

    async def read(self, job: JobList, available: Sequence[Handler]) -> list[Successor]:
        """The successors of one claimed job that its worker could run straight after it."""
        slots, now = self._dispatcher.slots, time.monotonic()
        if not (route := slots.routes.get(job.names[0])):
            return []
        name = route.handler.queue
        queue, used = slots.queues[name], self._used[name]
        count = min(queue.max_successors, max(_MIN_READ, used * _READ_FOR_EACH_USED))
        if not count or (
            not used and now - self._read_at.get(name, -inf) < _WAIT_AFTER_UNUSED_READ_S
        ):
            return []
        if sum(bool(batch.successors) for batch in slots.batches.values()) >= _MAX_BATCHES:
            return []
        handlers = [
            handler.name
            for handler in available
            if queue.policy.may_prefetch(handler)
            and not handler.is_limited
            and (other := slots.routes.get(handler.name))
            and other.worker_kind == route.worker_kind
        ]
        if route.handler.name not in handlers:
            return []
        self._read_at[name], self._used[name] = now, 0
        return await self._connection.perform(successors.read(job.ids[0], handlers, count))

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
        lease, done, successor = self._lease, to_store(order.completion), order.successor
        handler = order.completion.claim.routes[successor.name].handler
        if unstored := self._output.unstored_among([(done.ids[0], done.claim)]):
            await self._output.store(unstored)
        block_ms = _BLOCK_MS if self._only_worker(order) else 0
        is_claimed = await self._connection.perform(
            successors.hand_over(
                lease.daemon_id, lease.epoch, done, successor.id, handler, block_ms
            )
        )
        self._used[handler.queue] += is_claimed
        return is_claimed

    def _only_worker(self, order: HandOver) -> int | None:
        """The worker of this batch, if the daemon runs no other."""
        batches = self._dispatcher.slots.batches
        return batches[order.batch].worker if batches.keys() == {order.batch} else None
