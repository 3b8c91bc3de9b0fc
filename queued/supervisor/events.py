"""What can happen to the jobs and workers of a daemon. The Dispatcher takes these from its inbox.

Most of a worker's reports are events as they stand: see `queued.protocol.messages`.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TypeAlias

from msgspec import Struct

from queued.protocol import messages
from queued.protocol.jobs import JobList
from queued.supervisor.claimed import Claim, Route, StatusCheck


class SupervisorEvent(Struct):
    """An event that is not a worker's report."""


Event: TypeAlias = SupervisorEvent | messages.Report


class Configured(SupervisorEvent):
    """A queue that is left out only finishes its running jobs."""

    concurrency: Mapping[str, int]
    routes: Mapping[str, Route]
    max_batch_size: int | None


class JobsClaimed(SupervisorEvent):
    claim: Claim
    jobs: JobList  # in the order in which they should start
    for_free_slots: Collection[int]  # The ids of those that are not prefetched.


class StatusChecked(SupervisorEvent):
    checks: list[StatusCheck]
    cancellations: Mapping[int, bool]  # By job id: whether the cancellation is forced.
    paused: Collection[int] = ()  # These were about to start, and a pause has come meanwhile.


class Tick(SupervisorEvent):
    polled_at: float  # Every report that a worker had made by then has been handled.


class LeaseLost(SupervisorEvent):
    reason: str


class ShutdownGraceEnded(SupervisorEvent):
    pass


class WorkerLoaded(SupervisorEvent):
    worker: int
    report: messages.Loaded


class WorkerAssigned(SupervisorEvent):
    batch: int
    worker: int


class WorkerPending(SupervisorEvent):
    """The batch has to wait for a worker."""

    batch: int


class WorkerUnavailable(SupervisorEvent):
    """No worker can run the batch, because its handler is broken or has been reloaded."""

    batch: int


class JobsCompleted(SupervisorEvent):
    """The batch's next jobs have completed, with no message."""

    batch: int
    durations_ns: list[int]
    results: list[str | None]


class OutputWritten(SupervisorEvent):
    batch: int | None  # None where no job is known to have written it
    lines: list[messages.JobOutput]


class CommandFailedToStart(SupervisorEvent):
    worker: int
    handler: str
    error: str


class MemoryExceeded(SupervisorEvent):
    worker: int


class LoopStalled(SupervisorEvent):
    """An async worker's loop has taken no step since the last tick. It is idle or blocked."""

    worker: int
    batch_on_loop: int | None  # The batch that blocks it.
    since_last_tick_s: float
    total_s: float


class WorkerExited(SupervisorEvent):
    """The worker and everything that it started are dead."""

    worker: int
    cause: str  # It follows the words "The worker".
    diagnostics: str
    batch_on_loop: int | None  # The batch whose code was running, if that can be the cause.
    unstarted_handlers: Collection[str] = ()  # Those of its batches, if it never started one.
