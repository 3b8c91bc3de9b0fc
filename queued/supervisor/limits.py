"""Holds running jobs to their limits, from outside their processes."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Mapping

from queued.logs import log
from queued.outcome import Kind, Outcome
from queued.supervisor.alarm import Alarm
from queued.supervisor.batch import START_WITHIN_S, Batch
from queued.supervisor.queue import Queue
from queued.supervisor.worker import Worker
from queued.system import processes
from queued.units import format_duration, format_size

_TICK_S = 0.05
_STUCK_S = 10


async def enforce(queues: Mapping[str, Queue], work_began: Alarm) -> None:
    while True:
        now = time.monotonic()
        for queue in list(queues.values()):
            queue.give_back(older_than_s=START_WITHIN_S)
            for batch in list(queue.batches):
                queue.take_back_overdue(batch, now)
                _check(queue, batch, now)
        if any(queue.batches for queue in queues.values()):
            await asyncio.sleep(_TICK_S)
        else:
            await work_began.sleep()
            await asyncio.sleep(_TICK_S)


def _check(queue: Queue, batch: Batch, now: float) -> None:
    job, worker = batch.running, batch.worker
    if not worker or batch not in queue.batches:
        return
    if not job or batch.since is None:
        return _end_if_stuck(worker, batch, now)
    if batch.verdict:
        return
    handler, ran_s = job.handler, now - batch.since
    if ran_s > 0.1:
        queue.announce(batch, insist=ran_s > 1)
    if handler.timeout and ran_s > handler.timeout.total_seconds():
        error = f"It ran past its timeout of {format_duration(handler.timeout)}"
        worker.catch_up()
        if batch.running is job and batch in queue.batches:
            worker.stop(batch, Outcome(Kind.TIMEOUT, error=error))
    elif handler.memory_limit and _exceeds(worker, handler.memory_limit):
        error = f"It went over its memory_limit of {format_size(handler.memory_limit)}"
        worker.stop(batch, Outcome(Kind.MEMORY, error=error), at_once=True)


def _end_if_stuck(worker: Worker, batch: Batch, now: float) -> None:
    """Between jobs no timeout runs, and a thread or task that one has left can block the worker."""
    if batch is not next(iter(worker.batches.values())):
        return  # an earlier batch may be in its way, and that one answers for it
    batch.awaited_since = max(batch.awaited_since or now, batch.since or 0)
    if now - batch.awaited_since > _STUCK_S:
        batch.awaited_since = now
        worker.catch_up()
        if batch.number in worker.batches and not batch.running:
            log.error("worker.stuck", pid=worker.pid, handler=batch.jobs[0].name)
            worker.kill(Outcome(Kind.STOPPED, error="Its process had stopped answering"))


def _exceeds(worker: Worker, limit: int) -> bool:
    """A job does not answer for what earlier ones left in the worker, nor a command for ours."""
    pids = processes.tree([worker.pid])
    if worker.runs_commands:
        del pids[0]
    else:
        limit += max(0, worker.resident_bytes - worker.loaded_bytes)
    if sum(map(processes.resident_bytes, pids)) <= limit:
        return False
    return len(pids) == 1 or sum(map(processes.proportional_bytes, pids)) > limit
