"""Converts a job to Django's TaskResult."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from django.conf import settings
from django.utils import timezone

from queued.django.framework import base, normalize_json
from queued.errors import JobCancelled, QueuedError
from queued.model.job import Attempt, Job, State
from queued.worker.responses import full_name

_STATUSES = {
    State.PENDING: base.TaskResultStatus.READY,
    State.RUNNING: base.TaskResultStatus.RUNNING,
    State.CANCEL_REQUESTED: base.TaskResultStatus.RUNNING,
    State.COMPLETED: base.TaskResultStatus.SUCCESSFUL,
    State.FAILED: base.TaskResultStatus.FAILED,
    State.CANCELLED: base.TaskResultStatus.FAILED,
}
_TIMES = ("enqueued_at", "started_at", "last_attempted_at", "finished_at")


def as_json(value: object) -> Any:
    """The value as a JSONField would store it: keys that are numbers become strings."""
    return json.loads(json.dumps(normalize_json(value)))


def make(
    task: base.Task,
    job_id: int,
    payload: Mapping[str, Any],
    status: base.TaskResultStatus,
    **known: Any,
) -> base.TaskResult:
    return base.TaskResult(
        task=task,
        id=str(job_id),
        status=status,
        args=payload.get("args", []),
        kwargs=payload.get("kwargs", {}),
        backend=task.backend,
        **{**dict.fromkeys(_TIMES), "errors": [], "worker_ids": [], **known},
    )


def returning(result: base.TaskResult, value: object) -> base.TaskResult:
    object.__setattr__(result, "_return_value", value)  # as Django's own backends do
    return result


def error(kind: type[BaseException], traceback: str) -> base.TaskError:
    return base.TaskError(exception_class_path=full_name(kind), traceback=traceback)


def of_job(task: base.Task, job: Job) -> base.TaskResult:
    history = job.history or []  # a role from `queued grant` may not read it
    errors = [_error_of(attempt) for attempt in history if attempt.error]
    if job.state is State.CANCELLED:
        errors.append(error(JobCancelled, job.message or ""))
    elif job.state is State.FAILED and not errors:
        errors.append(error(QueuedError, job.message or ""))
    hosts = {attempt.attempt: attempt.host for attempt in history}
    task = replace(
        task,
        priority=max(base.TASK_MIN_PRIORITY, min(job.priority, base.TASK_MAX_PRIORITY)),
        run_after=_for_django(job.run_at) if job.run_at > job.created_at else None,
    )
    result = make(
        task,
        job.id,
        job.payload,
        _STATUSES[job.state],
        enqueued_at=_for_django(job.created_at),
        started_at=_for_django(history[0].started_at if history else job.started_at),
        last_attempted_at=_for_django(history[-1].started_at if history else job.started_at),
        finished_at=_for_django(job.finished_at),
        errors=errors,
        # Django takes the length of this list as the number of attempts.
        worker_ids=[hosts.get(number, "") for number in range(1, job.attempts + 1)],
    )
    return returning(result, job.result)


def _for_django(moment: datetime | None) -> datetime | None:
    return moment if moment is None or settings.USE_TZ else timezone.make_naive(moment)


def _error_of(attempt: Attempt) -> base.TaskError:
    """Takes the exception's class name from `attempt.error`, and its module from the traceback."""
    traceback = attempt.diagnostics or attempt.error or ""
    name = re.escape((attempt.error or "").partition(":")[0])
    modules = re.findall(rf"^(?:  \| )?((?:[\w<>]+\.)*){name}(?::|$)", traceback, re.MULTILINE)
    if not modules or "Traceback" not in traceback:  # a timeout, a crash or `queued.fail`
        return error(QueuedError, traceback)
    return base.TaskError(
        exception_class_path=(modules[-1] or "builtins.") + name, traceback=traceback
    )
