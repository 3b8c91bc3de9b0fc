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
    from queued.job import Attempt, Job, State
    from queued.new_job import NewJob
    from queued.outcome import Fail, Response, Wait, fail, success, wait
    from queued.schedule import StoredSchedule
    from queued.tasks.handle import TaskHandle
    from queued.tasks.task import Task, task
    from queued.worker.context import JobContext
    from queued.worker.running_job import current_job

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
    "Attempt": "queued.job",
    "Job": "queued.job",
    "State": "queued.job",
    "StoredSchedule": "queued.schedule",
    "Response": "queued.outcome",
    "fail": "queued.outcome",
    "success": "queued.outcome",
    "wait": "queued.outcome",
    "JobContext": "queued.worker.context",
    "NewJob": "queued.new_job",
    "Fail": "queued.outcome",
    "Wait": "queued.outcome",
    "Task": "queued.tasks.task",
    "task": "queued.tasks.task",
    "TaskHandle": "queued.tasks.handle",
    "current_job": "queued.worker.running_job",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'queued' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_LAZY[name]), name)
    return value
