"""Reaches the queue's database for the transport and the result backend."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any, TypeVar

from kombu.exceptions import OperationalError

from queued.client import Client
from queued.errors import CommitUnknown, DatabaseUnavailable
from queued.store.driver.statement import Operation
from queued.store.queue import stored_values
from queued.store.queue.stored_values import Value
from queued.tasks.clients import sync_client

T = TypeVar("T")

#: How long the note that something was sent or revoked is kept.
NOTE_KEEP_S = 7 * 86400
_RETRY_DELAY_S = 0.5


class RunningTask:
    """The task that the calling code is in."""

    def __init__(self, job_id: int, headers: Mapping[str, Any]) -> None:
        self._job_id = job_id
        self._headers = headers
        self._sent: Counter[str] = Counter()

    def next_key(self, task_id: str) -> str:
        """Names a message. A repeat of this job gives the same message the same name."""
        self._sent[task_id] += 1
        return f"celery-sent-{self._job_id}-{self._sent[task_id]}-{task_id}"

    def is_continued_by(self, headers: Mapping[str, Any]) -> bool:
        """Whether a message is this task's retry, or a part of what replaces it."""
        own, other = (each.get("replaced_task_nesting") or 0 for each in (self._headers, headers))
        return bool(headers["id"] == self._headers["id"] or other > own)


running_task: ContextVar[RunningTask | None] = ContextVar("queued_celery_task", default=None)


def client_for(options: Mapping[str, Any]) -> Client:
    """The client that `broker_transport_options` asks for."""
    dsn, schema = options.get("dsn"), options.get("schema")
    return _client(dsn, schema) if dsn or schema else sync_client(None)


@lru_cache
def _client(dsn: str | None, schema: str | None) -> Client:
    return Client(dsn, schema=schema)


def perform(client: Client, operation: Callable[[], Operation[T]], *, waits: bool = True) -> T:
    """Runs an operation. In a task it waits out an outage, so there it must be safe to repeat.

    Celery would otherwise leave the task's result and its canvas unfinished.
    """
    while True:
        try:
            return client.session.perform(operation())
        except (DatabaseUnavailable, CommitUnknown) as error:
            if not waits or running_task.get() is None:
                raise OperationalError(str(error)) from error
            time.sleep(_RETRY_DELAY_S)


def leave_note(client: Client, key: str) -> bool:
    """Records that something has happened. Returns whether the note is new."""
    return perform(client, partial(stored_values.put, Value(key, None, NOTE_KEEP_S)))


def notes_among(client: Client, keys: Sequence[str]) -> set[str]:
    return {each.key for each in perform(client, partial(stored_values.get, keys))}
