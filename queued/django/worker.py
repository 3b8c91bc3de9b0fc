"""The handler that runs the tasks of `django.tasks`."""

from __future__ import annotations

import socket
from dataclasses import dataclass, replace
from traceback import format_exception
from typing import Any

from django.utils import timezone

from queued.django import project, results
from queued.django.backend import QueuedBackend
from queued.django.framework import InvalidTask, base, signals, task_backends
from queued.model.outcome import EarlyResponse, Kind, Outcome, Response, is_suspension, success
from queued.worker import responses
from queued.worker.context.job_context import JobContext

_STATUSES = {
    Kind.COMPLETED: base.TaskResultStatus.SUCCESSFUL,
    Kind.FAILED: base.TaskResultStatus.FAILED,
    Kind.WAITING: base.TaskResultStatus.READY,
}


@dataclass(frozen=True, slots=True, kw_only=True)
class QueuedContext(base.TaskContext):  # type: ignore[misc]
    job: JobContext  # for progress and cancellation


def run_task(payload: Any, job: JobContext) -> Outcome:
    backend = _backend_of(payload)
    task = backend.task_of(job.name, payload)
    # Reading the whole job costs a query, so do it only for a task that takes its context.
    running = backend.get_result(str(job.id)) if task.takes_context else _brief(task, payload, job)
    context = [QueuedContext(task_result=running, job=job)] if task.takes_context else []

    def finish(status: base.TaskResultStatus, value: object = None, **changes: Any) -> None:
        ended = replace(running, status=status, finished_at=timezone.now(), **changes)
        # An exception in a signal receiver must not fail a task that has done its work.
        signals.task_finished.send_robust(
            type(backend), task_result=results.returning(ended, value)
        )

    signals.task_started.send(type(backend), task_result=running)
    try:
        value = task.call(*context, *running.args, **running.kwargs)
        # Wrap the value, so that a dict with the key "success" is not read as a response.
        response = value if isinstance(value, Response) else success(data=results.as_json(value))
    except EarlyResponse as early:
        response = early.response
    except BaseException as error:
        if is_suspension(error):
            finish(base.TaskResultStatus.READY)
            raise
        failure = results.error(type(error), "".join(format_exception(error)))
        finish(base.TaskResultStatus.FAILED, errors=[*running.errors, failure])
        raise
    outcome = responses.returned(response)  # It is a failure if the result cannot be stored.
    finish(_STATUSES[outcome.kind], response.data)
    return outcome


def _backend_of(payload: object) -> QueuedBackend:
    first = next(iter(project.backends()), "")
    alias = payload.get("backend", first) if isinstance(payload, dict) else ""
    backend = task_backends[alias] if alias in list(task_backends) else None
    if not isinstance(backend, QueuedBackend):
        raise InvalidTask('The payload\'s "backend" must name an entry of TASKS that uses queued.')
    return backend


def _brief(task: base.Task, payload: Any, job: JobContext) -> base.TaskResult:
    now = timezone.now()
    return results.make(
        task,
        job.id,
        payload,
        base.TaskResultStatus.RUNNING,
        started_at=now,
        last_attempted_at=now,
        worker_ids=[""] * (job.attempt - 1) + [socket.gethostname()],
    )
