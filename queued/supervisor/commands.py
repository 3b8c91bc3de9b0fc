"""What Slots decides should be done. The Dispatcher carries these out."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from queued.outcome import Outcome
from queued.protocol.jobs import JobList
from queued.protocol.messages import JobOutput
from queued.supervisor.claimed import Claim, ClaimedJob, Progress


class AcquireWorker(NamedTuple):
    batch: int
    group: int
    handlers: set[str]
    job_count: int
    is_async: bool
    sharing_key: str | None  # Batches with one key share a worker. None has a worker to itself.


class ReleaseWorker(NamedTuple):
    """The batch will not be started after all."""

    batch: int


class StartBatch(NamedTuple):
    worker: int
    batch: int
    jobs: JobList
    is_async: bool
    deadline: float


class AbortBatch(NamedTuple):
    """Cancel an async batch's task."""

    worker: int
    batch: int


class InterruptBatch(NamedTuple):
    """Raise an exception in an async batch that is blocking its event loop."""

    worker: int
    batch: int


class RetireWorker(NamedTuple):
    """Give it no more batches."""

    worker: int


class SignalWorker(NamedTuple):
    """Signal it and its descendants. It starts no more jobs."""

    worker: int
    signum: int


class RecordCompletions(NamedTuple):
    claim: Claim
    jobs: JobList
    durations_ns: list[int]
    results: list[str | None]


class RecordOutcome(NamedTuple):
    job: ClaimedJob
    outcome: Outcome
    duration_ms: float
    progress: Progress


class ReturnJobs(NamedTuple):
    """These never started, and become pending again at no cost."""

    claim: Claim
    jobs: JobList


class CheckStatus(NamedTuple):
    """Ask the database about the claimed jobs now, and not at the next interval."""


class ClaimMore(NamedTuple):
    """A slot has come free."""


class SetCancelFile(NamedTuple):
    job: ClaimedJob
    exists: bool


class LogStart(NamedTuple):
    job: ClaimedJob


class LogOutput(NamedTuple):
    job: ClaimedJob | None
    output: JobOutput


class LogLingering(NamedTuple):
    job: ClaimedJob
    reason: Outcome


class LogStuckWorker(NamedTuple):
    worker: int
    handler: str


WorkerCommand: TypeAlias = (
    AcquireWorker
    | ReleaseWorker
    | StartBatch
    | AbortBatch
    | InterruptBatch
    | RetireWorker
    | SignalWorker
)
Command: TypeAlias = (
    WorkerCommand
    | RecordCompletions
    | RecordOutcome
    | ReturnJobs
    | CheckStatus
    | ClaimMore
    | SetCancelFile
    | LogStart
    | LogOutput
    | LogLingering
    | LogStuckWorker
)
