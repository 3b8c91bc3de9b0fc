"""Runs one attempt of one job. Sync workers, async workers and `queued.testing` all use this."""

from __future__ import annotations

import json
import sys
from collections.abc import Awaitable, Coroutine
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from queued.outcome import Kind, Outcome
from queued.protocol.jobs import JobList
from queued.worker import responses
from queued.worker.context import DaemonHandle, JobContext
from queued.worker.loading import LoadedHandler

if TYPE_CHECKING:
    from queued.worker.background import BackgroundWork

_parse_json = json.JSONDecoder().raw_decode  # PostgreSQL has checked that nothing follows a value.
# For example, by a neighbour that cancels everything in `asyncio.all_tasks()`.
_CANCELLED_FROM_OUTSIDE = Outcome(Kind.INTERRUPTED, error="Code in its process cancelled its task")


class Execution:
    """An attempt that is under way. It is cheap to make, because every job needs one."""

    __slots__ = ("background", "batch", "jobs", "position", "started_ns")

    def __init__(self, batch: int, jobs: JobList, position: int, started_ns: int) -> None:
        self.batch = batch
        self.jobs = jobs
        self.position = position
        self.started_ns = started_ns
        self.background: BackgroundWork | None = None


current_execution: ContextVar[Execution | None] = ContextVar("queued_execution", default=None)
# In a thread of `run_in_executor`, which does not get the context of the job that called it.
executor_execution: ContextVar[Execution | None] = ContextVar("queued_executor", default=None)


async def execute(
    handler: LoadedHandler, execution: Execution, daemon: DaemonHandle
) -> Outcome | None:
    """Calls the handler, and returns how the attempt ended: None if the handler returned None.

    It suspends only where an async handler does. Run it in a context of its own.
    """
    current_execution.set(execution)
    try:
        payload: Any = execution.jobs.payloads[execution.position]
        if not handler.is_command:
            payload = _parse_json(payload.lstrip())[0]
        if handler.wants_job:
            record = execution.jobs.record(execution.position, handler.max_attempts)
            job = JobContext(record, daemon, execution.batch, execution.position)
            value = handler.call(payload, job=job)
        else:
            value = handler.call(payload)
        if value is not None and hasattr(type(value), "__await__"):
            value = await (value if handler.is_async else _await_with_a_loop(value))
    except BaseException as error:
        if _cancelled_this_task(error):
            return _CANCELLED_FROM_OUTSIDE
        return responses.raised(error, handler.retry_on)
    return value if value is None or type(value) is Outcome else responses.returned(value)


def run_blocking(execution: Coroutine[Any, Any, Outcome | None]) -> Outcome | None:
    """Runs `execute` for a sync handler, which needs no event loop."""
    try:
        execution.send(None)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    raise RuntimeError("A sync handler has suspended.")


async def _await_with_a_loop(awaitable: Awaitable[object]) -> object:
    """For an async function behind a plain decorator, which looks like a sync handler."""
    import asyncio

    from queued.worker.lasting_loop import run_to_end

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return await awaitable
    return run_to_end(awaitable)


def _cancelled_this_task(error: BaseException) -> bool:
    """Whether the current task itself was cancelled, and not only something that it awaited.

    It withdraws the cancellation, so that the next job does not inherit it. Before Python 3.11 a
    task cannot tell.
    """
    asyncio = sys.modules.get("asyncio")
    if not asyncio or not isinstance(error, asyncio.CancelledError):
        return False
    try:
        task = asyncio.current_task()
    except RuntimeError:
        return False
    cancelled = hasattr(task, "cancelling") and task.cancelling() > 0
    while cancelled and task.uncancel():
        pass
    return bool(cancelled)
