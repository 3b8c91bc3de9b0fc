"""An attempt that is under way, and the context variables that say whose code is running."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING

from queued.model.outcome import Kind, Outcome
from queued.protocol.jobs import JobList
from queued.worker.context.job_context import DaemonHandle, JobContext

if TYPE_CHECKING:
    from queued.worker.context.background import BackgroundWork  # It imports asyncio.


class Execution:
    """An attempt that is under way. It is cheap to make, because every job needs one."""

    __slots__ = (
        "_job",
        "background",
        "batch",
        "daemon",
        "jobs",
        "max_attempts",
        "position",
        "started_ns",
    )

    def __init__(self, batch: int, jobs: JobList, position: int, started_ns: int) -> None:
        self.batch = batch
        self.jobs = jobs
        self.position = position
        self.started_ns = started_ns
        self.background: BackgroundWork | None = None
        self.max_attempts = 1  # the handler's; `execute` sets this and `daemon`
        self.daemon: DaemonHandle | None = None
        self._job: JobContext | None = None

    def job(self) -> JobContext:
        """The job's context. It is made on first use, because most jobs never need it."""
        if self._job is None:
            assert self.daemon
            record = self.jobs.record(self.position, self.max_attempts)
            self._job = JobContext(record, self.daemon, self.batch, self.position)
        return self._job

    def early_end(self) -> BaseException | None:
        """What has ended the attempt, whatever its handler does: for example, a suspension."""
        return self._job.step_state.ending if self._job else None

    def with_failed_step(self, outcome: Outcome, error: BaseException) -> Outcome:
        """Adds the step that `error` came from, if there is one."""
        origin = self._job and self._job.step_state.origins.find(error)
        if not origin or outcome.kind is not Kind.FAILED:
            return outcome
        return outcome._replace(failed_step=origin.step, failed_step_ms=origin.duration_ms)

    def abort_steps(self) -> None:
        if self._job:
            self._job.step_state.abort()

    def has_executor_calls(self) -> bool:
        return bool(self.background and self.background.executor_calls)


current_execution: ContextVar[Execution | None] = ContextVar("queued_execution", default=None)
# In a thread of `run_in_executor`, which does not get the context of the job that called it.
executor_execution: ContextVar[Execution | None] = ContextVar("queued_executor", default=None)
