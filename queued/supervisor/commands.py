"""What Slots decides should be done. The Dispatcher carries these out."""

from __future__ import annotations

from msgspec import Struct

from queued.model.outcome import Outcome
from queued.protocol.jobs import JobList
from queued.protocol.messages import JobOutput
from queued.supervisor.claimed import Claim, ClaimedJob, Progress


class Command(Struct):
    pass


class AcquireWorker(Command):
    batch: int
    group: int
    handlers: set[str]
    job_count: int
    is_async: bool
    sharing_key: str | None  # Batches with one key share a worker. None has a worker to itself.


class ReleaseWorker(Command):
    """The batch will not be started after all."""

    batch: int


class WorkerCommand(Command):
    worker: int


class StartBatch(WorkerCommand):
    batch: int
    jobs: JobList
    is_async: bool
    deadline: float


class AbortBatch(WorkerCommand):
    """Cancel an async batch's task."""

    batch: int


class InterruptBatch(WorkerCommand):
    """Raise an exception in an async batch that is blocking its event loop."""

    batch: int


class RetireWorker(WorkerCommand):
    """Give it no more batches."""


class SignalWorker(WorkerCommand):
    """Signal it and its descendants. It starts no more jobs."""

    signum: int


class RecordCompletions(Command):
    claim: Claim
    jobs: JobList
    durations_ns: list[int]
    results: list[str | None]


class RecordOutcome(Command):
    job: ClaimedJob
    outcome: Outcome
    duration_ms: float
    progress: Progress


class ReturnJobs(Command):
    """These never started, and become pending again at no cost."""

    claim: Claim
    jobs: JobList


class CheckStatus(Command):
    """Ask the database about the claimed jobs now, and not at the next interval."""


class ClaimMore(Command):
    """A slot has come free."""


class SetCancelFile(Command):
    job: ClaimedJob
    exists: bool


class LogStart(Command):
    job: ClaimedJob


class LogOutput(Command):
    """Log and store what these jobs have written. Each line has its job's position."""

    claim: Claim
    jobs: JobList
    lines: list[JobOutput]


class LogStrayOutput(Command):
    """No job is known to have written it."""

    lines: list[JobOutput]


class LogLingering(Command):
    job: ClaimedJob
    reason: Outcome


class LogStuckWorker(WorkerCommand):
    handler: str
