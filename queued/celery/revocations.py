"""Revokes tasks by their ids or their stamps.

A revocation cancels the jobs that it finds, and leaves a note for those that are stored later.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from celery.utils.functional import maybe_list
from kombu.utils import json

from queued.celery.database import leave_note, notes_among
from queued.celery.payloads import message_of
from queued.client import Client
from queued.client.calls import MAX_LIMIT
from queued.errors import JobNotFound
from queued.model.job import Job, State


def revoke(client: Client, task_id: str, *, terminate: bool) -> bool:
    """Returns whether the task has an unfinished job, whose end will tell the result backend."""
    leave_note(client, _id_key(task_id))
    found = [job for job in client.jobs(group=task_id) if _is_task(job)]
    if not found and notes_among(client, [_started_key(task_id)]):
        with suppress(JobNotFound):
            found = [client.get(int(task_id))]
    jobs = [job for job in found if not job.state.final]
    for job in jobs:
        client.cancel(job.id, force=terminate)
    return bool(jobs)


def note_start(client: Client, job_id: int) -> None:
    """Records that a job which Celery did not send is a task, whose id is the job's.

    Without this note, `revoke` could not tell it from any other job with that number.
    """
    leave_note(client, _started_key(str(job_id)))


def revoke_stamped(client: Client, stamps: Mapping[str, Any], *, terminate: bool) -> bool:
    """Returns whether it killed a task. A pending one is dropped when its turn comes."""
    keys = set(_stamp_keys(stamps))
    for key in keys:
        leave_note(client, key)
    running = client.jobs(state=State.RUNNING, limit=MAX_LIMIT) if terminate else []
    jobs = [job for job in running if _is_task(job) and keys.intersection(_keys_of_job(job))]
    for job in jobs:
        client.cancel(job.id, force=True)
    return bool(jobs)


def keys_of(headers: Mapping[str, Any]) -> list[str]:
    """The task is revoked if there is a note under any of these."""
    return [_id_key(headers["id"]), *_stamp_keys(headers.get("stamps") or {})]


def _is_task(job: Job) -> bool:
    return isinstance(job.payload, dict) and "celery" in job.payload


def _keys_of_job(job: Job) -> list[str]:
    try:
        return keys_of(message_of(job.payload, job.name, job.id, None).headers)
    except Exception:  # It is another kind of job, whose payload happens to have the key `celery`.
        return []


def _id_key(task_id: str) -> str:
    return f"celery-revoked-{task_id}"


def _started_key(task_id: str) -> str:
    return f"celery-started-{task_id}"


def _stamp_keys(stamps: Mapping[str, Any]) -> Iterator[str]:
    for name, values in stamps.items():
        for value in maybe_list(values) or []:
            stamp = json.dumps([name, value], sort_keys=True).encode()
            yield f"celery-stamp-revoked-{hashlib.sha256(stamp).hexdigest()}"
