"""The handlers that run Celery's tasks. Importing this module loads the application.

A worker stands in for Celery's consumer and its pool, around Celery's own `Request` and tracer.
"""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from time import monotonic
from typing import Any

from billiard.einfo import ExceptionInfo, ExceptionWithTraceback
from celery import VERSION, signals, states
from celery.app.task import Context
from celery.exceptions import (
    Ignore,
    Reject,
    Retry,
    SoftTimeLimitExceeded,
    TaskRevokedError,
    Terminated,
    TimeLimitExceeded,
    WorkerLostError,
)
from celery.result import denied_join_result
from celery.worker import state as worker_state
from kombu.serialization import prepare_accept_content
from kombu.utils.imports import symbol_by_name

from queued.celery import application, revocations, sending
from queued.celery.backend import Backend
from queued.celery.batch_notes import BatchNotes, requeued_key
from queued.celery.database import RunningTask, client_for, leave_note, running_task
from queued.celery.payloads import message_of
from queued.errors import InvalidValue
from queued.model.job import Job, State
from queued.model.outcome import Kind, Outcome
from queued.worker import responses
from queued.worker.context.execution import current_execution
from queued.worker.context.job_context import JobContext

# A job with this message has already told the result backend and its canvas of its failure.
_REPORTED = "The task raised an exception."
_RETRIED = Outcome(Kind.COMPLETED, "The task asked for a retry, which is a new job.")
_REQUEUED = Outcome(Kind.WAITING, "The task was rejected, and is to run again.", delay_s=1)
_SOFT_LIMIT_SIGNAL = signal.SIGRTMIN + 1

app = application.load(os.environ[application.APP_VARIABLE])
_accept = prepare_accept_content(app.conf.accept_content)
_request_class = cache(symbol_by_name)
_batch_notes = BatchNotes()


def run_task(payload: object, job: JobContext) -> Outcome | None:
    message = message_of(payload, job.name, job.id, _accept)
    running_task.set(RunningTask(job.id, message.headers))
    if message.headers["id"] == str(job.id):
        revocations.note_start(_client(), job.id)
    execution, requeued = current_execution.get(), requeued_key(job.id)
    assert execution
    keys = [requeued, *revocations.keys_of(message.headers)]
    notes = _batch_notes.among(_client(), execution.jobs, keys)
    message.delivery_info["redelivered"] = job.attempt > 1 or requeued in notes
    sending.name_callbacks(message, job.id)
    request = _request_for(message)
    signals.task_received.send(application.HOSTNAME, request=request)
    if request.maybe_expire():
        return _cancel(job, "The task expired.")
    if notes - {requeued}:
        return _cancel(job, "The task was revoked.")
    pool = _Pool(job)
    with denied_join_result():
        request.execute_using_pool(pool)
    if pool.outcome is _REQUEUED:
        leave_note(_client(), requeued)
    return pool.outcome


def _cancel(job: JobContext, message: str) -> Outcome:
    _client().cancel(job.id)  # A job can end as cancelled only if that was asked for.
    return Outcome(Kind.CANCELLED, message)


class _Pool:
    """Runs one task in this thread, under its time limits."""

    def __init__(self, job: JobContext) -> None:
        self._job = job
        self.outcome: Outcome | None = None

    def apply_async(
        self,
        trace: Callable[..., Any],
        args: tuple[Any, ...],
        accept_callback: Callable[[int, float], object],
        callback: Callable[[Any], object],
        soft_timeout: float | None,
        timeout: float | None,
        **_: Any,
    ) -> None:
        if timeout:
            self._job.set_timeout(timeout)
        accept_callback(os.getpid(), monotonic())
        with _soft_limit(soft_timeout) if soft_timeout else nullcontext():
            answer = trace(*args)
        callback(answer)
        has_failed, info, _runtime = answer
        if has_failed:
            self.outcome = _outcome_of(info)


@contextmanager
def _soft_limit(seconds: float) -> Iterator[None]:
    """It uses a signal of its own, since a task may use SIGALRM."""

    def interrupt(*_: object) -> None:
        raise SoftTimeLimitExceeded(seconds)

    signal.signal(_SOFT_LIMIT_SIGNAL, interrupt)
    timer = threading.Timer(
        seconds, signal.pthread_kill, [threading.get_ident(), _SOFT_LIMIT_SIGNAL]
    )
    timer.start()
    try:
        yield
    finally:
        signal.signal(_SOFT_LIMIT_SIGNAL, signal.SIG_IGN)
        timer.cancel()
        timer.join()


def _outcome_of(info: Any) -> Outcome | None:
    error = info.exception
    if isinstance(error, ExceptionWithTraceback):
        error = error.exc
    if isinstance(error, Ignore):
        return None
    if isinstance(error, Retry):
        return _RETRIED
    if isinstance(error, Reject) and error.requeue:
        return _REQUEUED
    # Before 5.7, Celery leaves a rejected task pending, so `finish_task` must report it.
    message = None if isinstance(error, Reject) and VERSION[:2] < (5, 7) else _REPORTED
    return responses.failure(responses.describe(error), info.traceback, message=message)


def finish_task(payload: dict[str, Any]) -> None:
    """Tells the result backend and the canvas of a job that ended before its task could."""
    if payload["message"] == _REPORTED:
        return
    job = _client().get(payload["job_id"])
    try:
        message = message_of(job.payload, job.name, job.id, _accept)
    except InvalidValue:
        message = message_of({}, job.name, job.id, _accept)
    running_task.set(RunningTask(job.id, message.headers))
    try:
        request = _request_for(message)
    except Exception as error:  # For example, `accept_content` does not allow its body.
        app.tasks[job.name].backend.mark_as_failure(message.headers["id"], error)
        return
    context = Context(request.request_dict, **message.payload[2] or {})
    backend = request.task.backend
    if isinstance(backend, Backend) and backend.get_state(request.id) == states.SUCCESS:
        if context.chord:
            backend.on_chord_part_return(context, states.SUCCESS, backend.get_result(request.id))
    elif job.state is State.CANCELLED:
        _report_revoked(job, request, context)
    else:
        _report_lost(job, request, context)


def _report_revoked(job: Job, request: Any, context: Any) -> None:
    if job.history and job.history[-1].outcome == Kind.CANCELLED and job.history[-1].error:
        request.on_failure(_info(Terminated(signal.SIGTERM)))
    else:
        worker_state.revoked.add(request.id)
        request.revoked()
        worker_state.revoked.discard(request.id)
    if context.chain:  # Celery leaves the rest pending for ever, with any chord that waits for it.
        request.task.backend.mark_as_failure(
            request.id,
            TaskRevokedError("revoked"),
            request=Context(vars(context), chord=None, errbacks=None),
            store_result=request.store_errors,
            state=states.REVOKED,
        )


def _report_lost(job: Job, request: Any, context: Any) -> None:
    timed_out = job.history and job.history[-1].outcome == Kind.TIMEOUT
    limit = request.time_limits[0] or request.task.time_limit
    error = (
        TimeLimitExceeded(limit) if timed_out else WorkerLostError(job.last_error or job.message)
    )

    def fail_anyway(_logger: object, _errors: object, requeue: bool) -> None:
        if requeue:  # The job has no attempts left.
            request.task.backend.mark_as_failure(
                request.id, error, request=context, store_result=request.store_errors
            )

    request.on_reject = fail_anyway
    if timed_out:
        request.on_timeout(False, limit)
    else:
        request.on_failure(_info(error))


def _request_for(message: Any) -> Any:
    """Decodes the message."""
    application.start(app, os.getpid())
    task = app.tasks[message.headers["task"]]
    return _request_class(task.Request)(
        message,
        app=app,
        task=task,
        hostname=application.HOSTNAME,
        body=message.payload,
        decoded=True,
    )


def _info(error: BaseException) -> Any:
    try:
        raise error
    except BaseException:
        return ExceptionInfo()


def _client() -> Any:
    return client_for(app.conf.broker_transport_options)
