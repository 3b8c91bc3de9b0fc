"""A job queue daemon for Linux hosts, on PostgreSQL.

Handlers import this in every worker, perhaps in an environment that lacks psycopg, so all but the
errors are loaded on first use.
"""

from __future__ import annotations

from importlib import import_module

from queued.errors import (
    CommitUnknown,
    ConfigError,
    DatabaseError,
    DatabaseUnavailable,
    InvalidValue,
    JobCancelled,
    JobFailed,
    JobNotFound,
    QueuedError,
    ScheduleNotFound,
    SchemaError,
    WaitTimeout,
    WrongState,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from queued.client import AsyncClient, Client
    from queued.model.job import Attempt, Job, State
    from queued.model.new_job import NewJob
    from queued.model.outcome import Fail, Response, Suspended, Wait, fail, success, wait
    from queued.model.schedule import StoredSchedule
    from queued.tasks.handle import TaskHandle
    from queued.tasks.task import Task, task
    from queued.worker.context.job_context import JobContext
    from queued.worker.context.running_job import current_job

__all__ = [
    "AsyncClient",
    "Attempt",
    "Client",
    "CommitUnknown",
    "ConfigError",
    "DatabaseError",
    "DatabaseUnavailable",
    "Fail",
    "InvalidValue",
    "Job",
    "JobCancelled",
    "JobContext",
    "JobFailed",
    "JobNotFound",
    "NewJob",
    "QueuedError",
    "Response",
    "ScheduleNotFound",
    "SchemaError",
    "State",
    "StoredSchedule",
    "Suspended",
    "Task",
    "TaskHandle",
    "Wait",
    "WaitTimeout",
    "WrongState",
    "current_job",
    "fail",
    "success",
    "task",
    "wait",
]

_LAZY = {
    "AsyncClient": "queued.client",
    "Client": "queued.client",
    "Attempt": "queued.model.job",
    "Job": "queued.model.job",
    "State": "queued.model.job",
    "StoredSchedule": "queued.model.schedule",
    "Response": "queued.model.outcome",
    "fail": "queued.model.outcome",
    "success": "queued.model.outcome",
    "wait": "queued.model.outcome",
    "JobContext": "queued.worker.context.job_context",
    "NewJob": "queued.model.new_job",
    "Fail": "queued.model.outcome",
    "Suspended": "queued.model.outcome",
    "Wait": "queued.model.outcome",
    "Task": "queued.tasks.task",
    "task": "queued.tasks.task",
    "TaskHandle": "queued.tasks.handle",
    "current_job": "queued.worker.context.running_job",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'queued' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_LAZY[name]), name)
    return value
