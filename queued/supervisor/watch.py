"""Carries progress from running jobs to the database, and cancellations the other way.

A claim for a free slot is stored as a start. If the job then has to wait for a worker, that is
taken back at once, and said again when it starts, so that our death meanwhile costs it no attempt.
"""

from __future__ import annotations

import time
from collections.abc import Mapping

from queued.errors import QueuedError
from queued.logs import log
from queued.outcome import Kind, Outcome
from queued.store.queue import claims
from queued.supervisor.alarm import Alarm
from queued.supervisor.batch import Batch, Claimed
from queued.supervisor.link import Link
from queued.supervisor.queue import Queue
from queued.supervisor.state_dir import StateDir

_GAP_S = 0.4
_YOUNG_S = 0.25  # a job that has run for less is not worth a write
_START_MARGIN_S = 0.05  # between a worker's word that a job starts and the handler's first line
_FORCED = Outcome(Kind.CANCELLED, error="It was killed by a forced cancellation")


async def watch(
    queues: Mapping[str, Queue], link: Link, state_dir: StateDir, work_began: Alarm, news: Alarm
) -> None:
    while True:
        if not any(queue.batches for queue in queues.values()):
            await work_began.sleep()
        await news.sleep(_GAP_S)
        await link.available()
        try:
            await _exchange(queues, link, state_dir)
        except QueuedError as error:
            await link.rest_after(error, "watching running jobs")


async def _exchange(queues: Mapping[str, Queue], link: Link, state_dir: StateDir) -> None:
    now = time.monotonic()
    running: list[tuple[Batch, Claimed]] = []
    news = []
    for batch in (batch for queue in queues.values() for batch in queue.batches):
        ran_s = None
        if batch.cold and batch.since is None:
            job = batch.jobs[0]
        elif batch.running and batch.since and (batch.cold or now - batch.since > _YOUNG_S):
            job, ran_s = batch.running, now - batch.since - _START_MARGIN_S
            running.append((batch, job))
        else:
            continue
        noticed = batch.notice()
        if noticed.stored != (state := (ran_s is not None, noticed.phase, noticed.percent)):
            item = claims.News(job.id, job.claim.token, ran_s, noticed.phase, noticed.percent)
            news.append((noticed, state, item))
    if not running and not news:
        return
    ids = [job.id for _, job in running]
    cancelled = await link.perform(claims.watch(ids, [item for *_, item in news]))
    for noticed, state, _ in news:
        noticed.stored = state
    for batch, job in running:
        if job.id in cancelled and batch.running is job and batch.worker:
            _tell(batch, job, state_dir)
            if cancelled[job.id]:
                batch.worker.stop(batch, _FORCED)


def _tell(batch: Batch, job: Claimed, state_dir: StateDir) -> None:
    """Each time, since the folder may have been deleted and made again."""
    try:
        state_dir.cancel_file(job.id).touch()
    except OSError as error:
        log.error("job.cancel_failed", job_id=job.id, handler=job.name, error=str(error))
    else:
        batch.notice().told_to_cancel = True
