"""How a running job is stopped at the least cost to others, and who is blamed for a dead worker.

Each function changes the state of the batches that it is given, and yields commands.
"""

from __future__ import annotations

import signal
from collections.abc import Collection, Iterator
from math import inf

from queued.model.outcome import Kind, Outcome
from queued.model.units import format_seconds, format_size
from queued.supervisor import commands
from queued.supervisor.commands import Command
from queued.supervisor.events import LoopStalled, WorkerExited
from queued.supervisor.slots.batch import Batch, State

# Past this many, a worker with a lingering job goes on taking jobs until another has been killed.
MAX_DRAINING_WORKERS = 8
STOP_GRACE_S = 2.0
STUCK_AFTER_S = 10
INTERRUPT_AFTER_S = 1.0
_KILL_AFTER_S = INTERRUPT_AFTER_S + STOP_GRACE_S
FOR_ANOTHER_JOB = Outcome(Kind.STOPPED, error="Its process was ended to stop another job")
FORCED = Outcome(Kind.CANCELLED, error="It was killed by a forced cancellation")
GRACE_OVER = Outcome(Kind.STOPPED, error="The daemon stopped, and shutdown_grace had run out")
_STUCK = Outcome(Kind.STOPPED, error="Its process had stopped answering")
_BLOCKED_BY_UNKNOWN = Outcome(Kind.INTERRUPTED, error="A job blocked the event loop that it shared")


def stop(batch: Batch, reason: Outcome, now: float) -> Iterator[Command]:
    if batch.state in (State.STARTING, State.RUNNING):
        assert batch.worker is not None
        batch.stop_reason = reason
        batch.move_to(State.STOPPING, now)
        if batch.route.is_async:
            yield commands.AbortBatch(batch.worker, batch.number)
        else:
            yield commands.SignalWorker(batch.worker, signal.SIGTERM)


def kill(worker: int, batches: Collection[Batch], reason: Outcome, now: float) -> Iterator[Command]:
    """`reason` is the outcome of the jobs that were not being stopped already."""
    if any(batch.state is not State.KILLING for batch in batches):
        for batch in batches:
            batch.stop_reason = batch.stop_reason or reason
            batch.move_to(State.KILLING, now)
        yield commands.SignalWorker(worker, signal.SIGKILL)


def _timeout_reached(batch: Batch, now: float) -> Outcome | None:
    """The earlier of the handler's timeout and the job's own applies."""
    current, timeout, used_s = batch.current, batch.route.handler.timeout, batch.used_s(now)
    limit_s, own_s = timeout.total_seconds() if timeout else inf, current.own_timeout_s
    if own_s is not None and current.own_timeout_from_s + own_s < min(used_s, limit_s):
        if batch.jobs_left > 1:  # The order could hit the next job, until that is taken back.
            return None
        error = f"It ran past the timeout of {format_seconds(own_s)} that it had set"
        return Outcome(Kind.TIMEOUT, error=error, is_final=True)
    if used_s > limit_s:
        return Outcome(Kind.TIMEOUT, error=f"It ran past its timeout of {format_seconds(limit_s)}")
    return None


def enforce_deadlines(worker: int, batches: Collection[Batch], now: float) -> Iterator[Command]:
    for batch in batches:
        running_s, in_state_s = batch.running_s(now), now - batch.state_since
        if batch.state is State.RUNNING and running_s is not None:
            if reason := _timeout_reached(batch, now):
                yield from stop(batch, reason, now)
        elif batch.state in (State.STARTING, State.RUNNING) and in_state_s > STUCK_AFTER_S:
            # No timeout runs between jobs, and a thread that one has left can block the worker.
            yield commands.LogStuckWorker(worker, batch.route.handler.name)
            yield from kill(worker, batches, _STUCK, now)
        elif batch.state is State.STOPPING and in_state_s > STOP_GRACE_S:
            if batch.route.is_async:
                yield from linger(batch, now)
            else:
                yield from kill(worker, batches, FOR_ANOTHER_JOB, now)
    lingering = [batch for batch in batches if batch.state is State.LINGERING]
    if len(lingering) == len(batches) or any(
        batch.current.is_forced and now - batch.state_since > STOP_GRACE_S for batch in lingering
    ):
        yield from kill(worker, batches, FOR_ANOTHER_JOB, now)


def linger(batch: Batch, now: float) -> Iterator[Command]:
    """The job keeps its slot and its claim, so that no retry runs beside what is left of it."""
    if batch.state is State.STOPPING:
        assert batch.stop_reason
        batch.state = State.LINGERING  # `state_since` stays the time of the order to stop.
        if batch.running_s(now) is not None:
            yield commands.LogLingering(batch.job, batch.stop_reason)


def drain(worker: int, batches: Collection[Batch], draining: set[int]) -> Iterator[Command]:
    """A worker with a lingering job gets no more batches, so that it can be killed after these."""
    lingers = any(batch.state is State.LINGERING for batch in batches)
    if lingers and worker not in draining and len(draining) < MAX_DRAINING_WORKERS:
        draining.add(worker)
        yield commands.RetireWorker(worker)


def on_loop_stalled(
    stall: LoopStalled, batches: Collection[Batch], now: float
) -> Iterator[Command]:
    blocker = next((batch for batch in batches if batch.number == stall.batch_on_loop), None)
    if blocker:
        for batch in batches:
            if batch is not blocker:  # This time does not count against its deadlines.
                batch.current.blocked_s += stall.since_last_tick_s
                batch.state_since += stall.since_last_tick_s
    suspects = [blocker] if blocker else batches
    stopping = [batch for batch in suspects if batch.state in (State.STOPPING, State.LINGERING)]
    if not stopping:
        return
    # A loop that has been told to stop a job keeps taking steps, so this one is not idle.
    blocked_s = min(stall.total_s, now - min(batch.state_since for batch in stopping))
    if blocker and blocker.stop_reason and blocked_s > INTERRUPT_AFTER_S:
        blocker.stop_reason = blocker.stop_reason._replace(isolate=True)
        if blocker.interrupted_at is None:
            blocker.interrupted_at = now
            yield commands.InterruptBatch(stall.worker, blocker.number)
        elif blocked_s > _KILL_AFTER_S and now - blocker.interrupted_at > STOP_GRACE_S:
            # It is in native code, or has caught the exception.
            yield from kill(stall.worker, batches, FOR_ANOTHER_JOB, now)
    elif blocked_s > _KILL_AFTER_S:
        for batch in stopping if len(batches) > 1 else ():
            if batch.stop_reason and batch.stop_reason.kind is Kind.TIMEOUT:
                batch.stop_reason = batch.stop_reason._replace(kind=Kind.INTERRUPTED)
        yield from kill(stall.worker, batches, _BLOCKED_BY_UNKNOWN, now)


def on_memory_exceeded(worker: int, batches: Collection[Batch], now: float) -> Iterator[Command]:
    for batch in batches:
        if batch.state is State.RUNNING and (limit := batch.route.handler.memory_limit):
            error = f"It went over its memory_limit of {format_size(limit)}"
            yield from kill(worker, [batch], Outcome(Kind.MEMORY, error=error), now)


def outcomes_of_exit(exited: WorkerExited, running: Collection[Batch]) -> dict[Batch, Outcome]:
    """A job that had the process to itself is charged for a crash.

    In a shared process, the job that was on the loop is only the likely cause, since a thread of
    another may have crashed. It is retried in isolation, and the rest as they were. If no job was
    on the loop, all are retried in isolation.
    """
    crash = Outcome(
        Kind.CRASHED, error=f"The worker {exited.cause}", diagnostics=exited.diagnostics
    )
    suspects = [batch for batch in running if batch.number == exited.batch_on_loop] or running
    blamed = crash if len(running) == 1 else crash._replace(kind=Kind.INTERRUPTED)
    outcomes = dict.fromkeys(running, crash._replace(kind=Kind.STOPPED))
    outcomes.update(dict.fromkeys(suspects, blamed))
    return {batch: batch.stop_reason or outcome for batch, outcome in outcomes.items()}
