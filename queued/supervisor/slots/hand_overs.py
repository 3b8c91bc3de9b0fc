"""How an open batch goes on with the followers of its job, each once the database has granted it.

The worker waits after each job of such a batch, for the next job or the end of the batch.
Each function changes the state of the batch that it is given, and yields commands.
"""

from __future__ import annotations

from collections.abc import Iterator

from queued.protocol.jobs import JobList
from queued.supervisor import commands
from queued.supervisor.commands import Command
from queued.supervisor.events import HandOverAnswered
from queued.supervisor.slots.batch import Batch, State


def begin(batch: Batch, completion: commands.RecordCompletions, now: float) -> Command:
    """The batch keeps the completion until it is known whether the hand-over has stored it."""
    batch.hand_over = commands.HandOver(batch.number, completion, batch.followers[0])
    batch.move_to(State.HANDING_OVER, now)
    return batch.hand_over


def on_answered(batch: Batch | None, answer: HandOverAnswered, now: float) -> Iterator[Command]:
    """Starts a follower that has been claimed, or returns it if the batch has stopped waiting."""
    completion, follower = answer.order.completion, answer.order.follower
    job = follower.as_row(completion.jobs.ids[0], completion.results[0])
    if not batch or batch.state is not State.HANDING_OVER:
        if answer.is_claimed:
            yield commands.ReturnJobs(completion.claim, JobList.of(job))
    elif answer.is_claimed:
        assert batch.worker is not None
        batch.followers.popleft()
        batch.jobs.append(job)
        batch.hand_over = None
        batch.move_to(State.STARTING, now)
        yield commands.ExtendBatch(batch.worker, batch.number, job, bool(batch.followers))
        yield commands.LogCompletions(completion)
    else:
        yield from close(batch, now)


def close(batch: Batch, now: float) -> Iterator[Command]:
    """Tells a worker that waits for a follower that there will be none."""
    yield from give_up(batch)
    if batch.state is State.HANDING_OVER:
        batch.move_to(State.RUNNING, now)
    if batch.followers:
        assert batch.worker is not None
        yield commands.CloseBatch(batch.worker, batch.number, len(batch.followers))
        batch.followers.clear()


def give_up(batch: Batch) -> Iterator[Command]:
    """Has the completion stored in the usual way. Storing it twice does no harm."""
    if batch.hand_over:
        yield batch.hand_over.completion
        batch.hand_over = None
