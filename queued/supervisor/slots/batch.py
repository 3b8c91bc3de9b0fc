"""A batch: claimed jobs that run one after another in one slot."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto

from queued.config.settings import Handler
from queued.model.outcome import Outcome
from queued.protocol.jobs import JobList
from queued.supervisor.claimed import Claim, ClaimedJob, JobStatus, Progress, Route, StatusCheck
from queued.supervisor.commands import AcquireWorker

# A prefetched job that has not started by then goes back, so it never waits long behind a slow one.
START_WITHIN_S = 0.25
_WORTH_A_WRITE_S = 0.25
_NO_PROGRESS = Progress()
_START_MARGIN_S = 0.05  # From a worker's report that a job starts to the handler's first line.


class State(Enum):
    """ARCHITECTURE.md has the diagram."""

    AWAITING_SLOT = auto()
    AWAITING_WORKER = auto()
    CONFIRMING = auto()  # It had to wait, so the database is asked whether it is still wanted.
    STARTING = auto()  # It has been sent to its worker.
    RUNNING = auto()
    STOPPING = auto()  # Its current job has been told to stop.
    LINGERING = auto()  # Its async job has not stopped, and waits for its neighbours to finish.
    KILLING = auto()  # Its worker has been sent SIGKILL.


UNSENT = (State.AWAITING_SLOT, State.AWAITING_WORKER, State.CONFIRMING)


@dataclass(slots=True)
class CurrentJob:
    """What is known of the job that a batch is running, or will run next."""

    started_at: float | None = None  # It is never earlier than the true start.
    blocked_s: float = 0  # How long other jobs have blocked its event loop.
    own_timeout_s: float | None = None  # from `job.set_timeout`
    own_timeout_from_s: float = 0  # how much time the job had used when it set that
    progress: Progress = _NO_PROGRESS
    stored_status: JobStatus | None = None
    start_logged: bool = False
    has_cancel_file: bool = False
    is_forced: bool = False  # An operator wants it ended, at the cost of its neighbours' progress.


@dataclass(eq=False, slots=True)
class Batch:
    number: int
    claim: Claim
    jobs: JobList
    prefetched: bool
    state_since: float
    state: State = State.AWAITING_SLOT
    position: int = 0  # The jobs before this one have ended, or have gone to other batches.
    current: CurrentJob = field(default_factory=CurrentJob)
    worker: int | None = None
    stop_reason: Outcome | None = None  # The current job's outcome, once it has stopped.
    interrupted_at: float | None = None
    start_withdrawn: bool = False  # The database may no longer show its job as started.

    def move_to(self, state: State, now: float) -> None:
        self.state, self.state_since = state, now

    def is_held_by_pause_of(self, handler: Handler) -> bool:
        """Whether it has a job that waits when a job of this handler asks for a pause."""
        others = (self.claim.routes[name].handler for name in set(self.jobs.names[self.position :]))
        return any(
            other.limit == handler.limit if handler.limit else other.name == handler.name
            for other in others
        )

    @property
    def route(self) -> Route:
        """All its jobs have the same group, and are all sync or all async."""
        names, position = self.jobs.names, self.position
        return self.claim.routes[names[position] if position < len(names) else names[-1]]

    @property
    def job(self) -> ClaimedJob:
        return self.claim.job(self.jobs, self.position)

    @property
    def jobs_left(self) -> int:
        return len(self.jobs) - self.position

    @property
    def deadline(self) -> float:
        return self.claim.at + START_WITHIN_S

    @property
    def is_isolated_async(self) -> bool:
        return self.route.is_async and not self.prefetched and self.job.record.isolated

    def worker_request(self) -> AcquireWorker:
        handler, group, is_async = self.route
        names = self.jobs.names
        alone = not is_async or handler.memory_limit or self.is_isolated_async
        key = None if alone else self.claim.queue
        return AcquireWorker(self.number, group, set(names), len(names), is_async, key)

    def running_s(self, now: float) -> float | None:
        """For how long the current job has run, or None if no job is running."""
        return None if self.current.started_at is None else now - self.current.started_at

    def used_s(self, now: float) -> float:
        """The time that counts towards the current job's timeouts."""
        return (self.running_s(now) or 0) - self.current.blocked_s

    def advance(self, count: int, now: float) -> None:
        """These many jobs have ended, and the worker may have started the next at once."""
        self.position += count
        self.current = CurrentJob(now if self.jobs_left else None)
        if self.state is State.RUNNING:
            self.state_since = now

    def status_check(self, now: float) -> StatusCheck | None:
        """A claim for a free slot is stored as a start. If the job has to wait, that is taken back
        until it has a worker, so that the daemon's death meanwhile costs it no attempt."""
        running_s, stored = self.running_s(now), self.current.stored_status
        confirms = self.state is State.CONFIRMING
        if self.state in UNSENT:
            status, job_ids = JobStatus(confirms, None, Progress()), self.jobs.ids[:]
            # A write can commit although its answer is late or lost, so it counts from now.
            self.start_withdrawn |= not (confirms or self.prefetched)
            is_new = self.start_withdrawn and (confirms or not stored)
        elif running_s is not None and running_s > _WORTH_A_WRITE_S:
            status = JobStatus(True, running_s - _START_MARGIN_S, self.current.progress)
            job_ids = [self.jobs.ids[self.position]]
            is_new = not stored or stored.running_s is None or stored.progress != status.progress
        else:
            return None
        new_status = status if is_new else None
        return StatusCheck(self.number, self.claim.token, job_ids, new_status, confirms)
