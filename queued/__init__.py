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
    JobNotFound,
    QueuedError,
    SchemaError,
    WaitTimeout,
    WrongState,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from queued.client import AsyncClient, Client
    from queued.job import Attempt, Job, State
    from queued.outcome import Response, fail, success, wait
    from queued.worker.context import JobContext

__all__ = [
    "AsyncClient",
    "Attempt",
    "Client",
    "CommitUnknown",
    "ConfigError",
    "DatabaseError",
    "DatabaseUnavailable",
    "InvalidValue",
    "Job",
    "JobCancelled",
    "JobContext",
    "JobNotFound",
    "QueuedError",
    "Response",
    "SchemaError",
    "State",
    "WaitTimeout",
    "WrongState",
    "fail",
    "success",
    "wait",
]

_LAZY = {
    "AsyncClient": "queued.client",
    "Client": "queued.client",
    "Attempt": "queued.job",
    "Job": "queued.job",
    "State": "queued.job",
    "Response": "queued.outcome",
    "fail": "queued.outcome",
    "success": "queued.outcome",
    "wait": "queued.outcome",
    "JobContext": "queued.worker.context",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'queued' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_LAZY[name]), name)
    return value
