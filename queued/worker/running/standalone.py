"""Runs one attempt with no supervisor, for `queued call` and for inline drains."""

from __future__ import annotations

import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any, NamedTuple

from queued.model import calling_job
from queued.model.outcome import Kind, Outcome
from queued.protocol.jobs import JobList
from queued.worker.context import running_job
from queued.worker.context.execution import Execution
from queued.worker.context.job_context import DaemonHandle
from queued.worker.loading.handlers import LoadedHandler
from queued.worker.running.execute import execute, run_blocking
from queued.worker.running.lasting_loop import run_to_end


class Finished(NamedTuple):
    outcome: Outcome
    exception: BaseException | None  # what the handler or its middleware raised


def run_attempt(
    handler: LoadedHandler,
    jobs: JobList,
    daemon: DaemonHandle,
    run_async: Callable[[Coroutine[Any, Any, Any]], Any] = run_to_end,
) -> Finished:
    """Runs the first of the jobs: a sync one in this thread, and an async one by `run_async`."""
    raised: list[BaseException] = []

    @contextmanager
    def keep_exception(_: object) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            raised.append(error)
            raise

    handler = handler._replace(middleware=(keep_exception, *handler.middleware))
    execution = Execution(0, jobs, 0, time.monotonic_ns())
    run = run_async if handler.is_async else run_blocking
    with _known_to_clients(None if handler.is_async else execution):
        outcome = copy_context().run(run, execute(handler, execution, daemon))
    return Finished(outcome or Outcome(Kind.COMPLETED), raised[0] if raised else None)


@contextmanager
def _known_to_clients(sync_execution: Execution | None) -> Iterator[None]:
    running = running_job.RunningJob()
    running.sync_execution = sync_execution
    previous = calling_job.find, running_job.find_execution
    calling_job.find, running_job.find_execution = running.for_clients, running.find
    try:
        yield
    finally:
        running.sync_execution = None
        calling_job.find, running_job.find_execution = previous
