"""Stores Celery's messages as jobs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any
from uuid import NAMESPACE_OID, uuid5

from queued.celery.database import NOTE_KEEP_S, perform, running_task
from queued.client import Client, enqueueing
from queued.model.new_job import JobGroup
from queued.model.options import Options
from queued.model.values import checked_text
from queued.store.queue import stored_values

_held: ContextVar[list[JobGroup] | None] = ContextVar("queued_celery_held", default=None)


def send(client: Client, headers: Mapping[str, Any], payload: str, options: Options) -> None:
    """Stores a job. A task that runs again does not send a message with the same id again."""
    name, task = checked_text(headers["task"], "name"), running_task.get()
    if task is None:
        perform(client, partial(enqueueing.submit, client, name, [payload], options))
        return
    job = JobGroup(name, enqueueing.options_here(client, options)[0], [payload])
    if (held := _held.get()) is not None:
        held.append(job)
        return
    # `retry` and `replace` raise, which would roll back what they sent in the task's transaction.
    connection = None if task.is_continued_by(headers) else options.get("connection")
    key = task.next_key(headers["id"])
    submit = partial(stored_values.submit_once, key, NOTE_KEEP_S, [job], connection)
    perform(client, submit, waits=connection is None)


def name_callbacks(message: Any, job_id: int) -> None:
    """Gives each `link` callback an id that a repeat of this job gives it too, so it is sent once.

    A canvas is left alone. Celery gives its groups new ids, so two partial sends must not be mixed.
    """
    canvas = message.payload[2] or {}
    for place, callback in enumerate(canvas.get("callbacks") or ()):
        if not callback.get("subtask_type"):
            task_id = uuid5(NAMESPACE_OID, f"{message.headers['id']} {job_id} {place}")
            callback["options"] = {"task_id": str(task_id), **callback.get("options", {})}


@contextmanager
def sending_once(client: Client, key: str) -> Iterator[None]:
    """Holds back what a task sends in the block, and stores it with the key, if the key is new."""
    jobs: list[JobGroup] = []
    token = _held.set(jobs)
    try:
        yield
    finally:
        _held.reset(token)
    perform(client, partial(stored_values.submit_once, key, NOTE_KEEP_S, jobs))
