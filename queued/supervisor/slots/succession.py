"""How a batch goes on with the successors of its job, each once the database has granted it.

The worker waits after each job of such a batch, for the next job or the end of the batch.
Each function changes the state of the batch that it is given, and yields commands.
"""

from __future__ import annotations

from collections.abc import Iterator

from queued.protocol.jobs import JobList, JobRow
from queued.supervisor import commands
from queued.supervisor.commands import Command
from queued.supervisor.events import HandOverAnswered
from queued.supervisor.slots.batch import Batch, CurrentJob, State


def begin(batch: Batch, completion: commands.RecordCompletions, now: float) -> Command:
    """The batch keeps the completion until it is known whether the hand-over has stored it."""
    batch.hand_over = commands.HandOver(batch.number, completion, batch.successors[0])
    batch.move_to(State.HANDING_OVER, now)
    return batch.hand_over


def on_answered(batch: Batch | None, answer: HandOverAnswered, now: float) -> Iterator[Command]:
    """A batch that has stopped waiting asks for no other hand-over, so this is its only one."""
    waiting = batch if batch and batch.state is State.HANDING_OVER else None
    if not answer.is_claimed:
        yield from close(waiting, now) if waiting else ()
        return
    completion = answer.order.completion
    job = answer.order.successor.as_row(completion.jobs.ids[0], completion.results[0])
    if waiting:
        yield from _extend(waiting, job, now)
        yield commands.LogCompletions(completion)
    else:
        yield commands.ReturnJobs(completion.claim, JobList.of(job))


def _extend(batch: Batch, job: JobRow, now: float) -> Iterator[Command]:
    assert batch.worker is not None
    batch.successors.popleft()
    yield commands.ExtendBatch(batch.worker, batch.number, job, bool(batch.successors))
    batch.jobs.append(job)
    batch.hand_over, batch.current = None, CurrentJob(now)
    batch.move_to(State.RUNNING, now)


def close(batch: Batch, now: float) -> Iterator[Command]:
    """Tells a worker that waits for a successor that there will be none."""
    yield from give_up(batch)
    if batch.state is State.HANDING_OVER:
        batch.move_to(State.RUNNING, now)
    if batch.successors:
        assert batch.worker is not None
        yield commands.CloseBatch(batch.worker, batch.number, len(batch.successors))
        batch.successors.clear()


def give_up(batch: Batch) -> Iterator[Command]:
    """It does no harm if the hand-over stores the completion too."""
    if batch.hand_over:
        yield batch.hand_over.completion
        batch.hand_over = None
