"""Every error that queued raises. Each one's text is a sentence that carries its fix."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from queued.model.job import Job


class QueuedError(Exception):
    """The base of all of queued's errors."""


class ConfigError(QueuedError):
    """The config, or a handler that it names, cannot be used. Each line names one problem."""


class InvalidValue(QueuedError, ValueError):
    """An argument was refused, and nothing was stored. `field` names the argument."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class JobNotFound(QueuedError, LookupError):
    """There is no such job, or it is another owner's."""


class ScheduleNotFound(QueuedError, LookupError):
    """There is no such schedule, or it is another owner's."""


class WrongState(QueuedError):
    """The job's state does not allow the request, as when you retry a running job."""


class BacklogFull(QueuedError):
    """A token's owner has as many pending jobs as the token allows, and nothing was stored."""


class WaitTimeout(QueuedError, TimeoutError):
    """A signal did not come in time, or a job did not finish in time and `reason` may say why."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(f"{message} {reason}" if reason else message)
        self.reason = reason


class DatabaseError(QueuedError):
    """PostgreSQL refused the request, and nothing was stored."""


class DatabaseUnavailable(DatabaseError):
    """PostgreSQL cannot be reached or cannot write, and nothing was stored."""


class SchemaError(DatabaseError):
    """The database lacks queued's schema, or has another version of it."""


class CommitUnknown(QueuedError):
    """The connection broke after a write was sent, so it may have been committed."""


class JobCancelled(QueuedError):
    """Raised by `job.check_cancelled()` or a step. Let it out of the handler to cancel the job."""


class JobFailed(QueuedError):
    """A task's job or a child failed or was cancelled, so it has no result. `job` is that job."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.job = job

    def __str__(self) -> str:
        job = self.job
        ending = "failed" if job.state == "failed" else "was cancelled"
        reason = job.last_error or job.message
        return f"Job {job.id} ({job.name}) {ending}" + (f": {reason}" if reason else ".")
