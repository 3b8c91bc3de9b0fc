"""Finds the notes about a task that is starting: whether it was revoked, or rejected before.

A query costs several times what a quick task does, so one query serves a whole batch. It comes
after the claim, and so sees every note that was left before the batch's jobs were stored.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from queued.celery import revocations
from queued.celery.database import notes_among
from queued.client import Client
from queued.protocol.jobs import JobList


def requeued_key(job_id: int) -> str:
    """To wait uses no attempt, so a note tells that the task is delivered again."""
    return f"celery-requeued-{job_id}"


class BatchNotes:
    def __init__(self) -> None:
        self._batch: JobList | None = None
        self._read: set[str] = set()
        self._found: set[str] = set()

    def among(self, client: Client, batch: JobList, keys: Sequence[str]) -> set[str]:
        """Those of one task's keys that have a note."""
        unread = set(keys)
        if batch is not self._batch:
            self._batch, self._read, self._found = batch, set(), set()
            unread.update(_usual_keys(batch))
        if unread := unread - self._read:
            self._found |= notes_among(client, list(unread))
            self._read |= unread
        return self._found.intersection(keys)


def _usual_keys(batch: JobList) -> Iterator[str]:
    """The keys that are known without parsing a payload. A job's group is its task's id."""
    for job_id, details in zip(batch.ids, batch.details, strict=True):
        yield requeued_key(job_id)
        if details and (task_id := details.get("group_key")):
            yield from revocations.keys_of({"id": task_id})
