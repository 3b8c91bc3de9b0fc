"""Runs one attempt of one job. Sync workers, async workers and `queued.testing` all use this."""

from __future__ import annotations

import json
import sys
from collections.abc import Awaitable, Coroutine
from contextlib import suppress
from functools import partial
from time import monotonic_ns
from types import ModuleType
from typing import Any, cast

from queued import integrations
from queued.model.outcome import Kind, Outcome, Suspended
from queued.worker import responses
from queued.worker.context.execution import Execution, current_execution
from queued.worker.context.job_context import DaemonHandle, JobContext
from queued.worker.loading.handlers import LoadedHandler
from queued.worker.loading.middleware import run_inside

_parse_json = json.JSONDecoder().raw_decode  # PostgreSQL has checked that nothing follows a value.
# For example, by a neighbour that cancels everything in `asyncio.all_tasks()`.
_CANCELLED_FROM_OUTSIDE = Outcome(Kind.INTERRUPTED, error="Code in its process cancelled its task")


async def execute(
    handler: LoadedHandler, execution: Execution, daemon: DaemonHandle
) -> Outcome | None:
    """Calls the handler, and returns how the attempt ended: None if the handler returned None.

    It suspends only where an async handler does. Run it in a context of its own.
    """
    execution.max_attempts, execution.daemon = handler.max_attempts, daemon
    current_execution.set(execution)
    try:
        integrated = integrations.active()
        try:
            if integrated or handler.middleware:
                outcome = await _call_in_middleware(handler, execution, integrated)
            else:
                job = execution.job() if handler.wants_job else None
                if (value := _call(handler, execution, job)) is not None:
                    value = await _resolved(handler, value)
                outcome = (
                    _outcome(handler, value) if value is not None or handler.encode_result else None
                )
        except BaseException as error:
            await _run_late_integrations(handler, execution, integrated, error)
            raise
        if integrations.active() != integrated:
            await _run_late_integrations(handler, execution, integrated, outcome)
    except BaseException as error:
        if _cancelled_this_task(error):
            outcome = _CANCELLED_FROM_OUTSIDE
        elif execution.early_end() is None:
            outcome = execution.with_failed_step(responses.raised(error, handler.retry_on), error)
    if (ending := execution.early_end()) is None:
        return outcome
    with suppress(BaseException):  # If the job is aborted meanwhile, its outcome is ignored.
        await _finish_steps(handler, execution)
    if isinstance(ending, Suspended):
        return Outcome(Kind.WAITING, delay_s=ending.delay_s, waits_for=ending.step)
    return execution.with_failed_step(responses.raised(ending), ending)


async def _finish_steps(handler: LoadedHandler, execution: Execution) -> None:
    """Lets the steps that are running in other branches finish."""
    if (steps := execution.job().step_state).running:
        from queued.worker.context import step_tasks  # It imports asyncio.

        step_tasks.finish_on_stopped_loops(steps)
        await _resolved(handler, step_tasks.wait_for_running(steps))


def _outcome(handler: LoadedHandler, value: Any) -> Outcome | None:
    if handler.encode_result:
        return responses.task_returned(value, handler.encode_result)
    return value if value is None or type(value) is Outcome else responses.returned(value)


def _is_completed(outcome: Outcome | None) -> bool:
    return outcome is None or outcome.kind is Kind.COMPLETED


def _call(handler: LoadedHandler, execution: Execution, job: JobContext | None) -> Any:
    if handler.wraps_async:
        from queued.worker.running.lasting_loop import lasting_loop  # asyncio is slow to import.

        lasting_loop()  # The decorator may call `gather` or `shield`, which look for a loop.
    payload: Any = execution.jobs.payloads[execution.position]
    if type(payload) is bytes:
        payload = payload.decode()
    if handler.decode_arguments:
        return handler.call(**handler.decode_arguments(payload))
    if not handler.is_command:
        payload = _parse_json(payload.lstrip())[0]
    return handler.call(payload, job=job) if handler.wants_job else handler.call(payload)


async def _resolved(handler: LoadedHandler, value: Any) -> Any:
    """Awaits what the handler returned, if that is awaitable."""
    if not hasattr(type(value), "__await__"):
        return value
    return await (value if handler.is_async else _await_with_a_loop(value))


async def _call_in_middleware(
    handler: LoadedHandler,
    execution: Execution,
    integrated: tuple[ModuleType, ...],
) -> Outcome | None:
    job = execution.job()
    attempt = integrations.Attempt(job, handler.is_async, execution.has_executor_calls)

    async def call() -> object:
        try:
            return await _resolved(handler, _call(handler, execution, job))
        finally:  # Middleware sees the attempt's real end.
            if (ending := execution.early_end()) is not None:
                await _finish_steps(handler, execution)
                raise ending

    async def run_attempt() -> Outcome | None:
        own_layers = [partial(each, job) for each in handler.middleware]
        outcome = _outcome(handler, await run_inside(own_layers, call, handler.is_async))
        attempt.completed = _is_completed(outcome)
        return outcome

    layers = [partial(each.middleware, attempt) for each in integrated]
    return cast("Outcome | None", await run_inside(layers, run_attempt, handler.is_async))


async def _run_late_integrations(
    handler: LoadedHandler,
    execution: Execution,
    integrated: tuple[ModuleType, ...],
    ending: BaseException | Outcome | None,
) -> None:
    """Shows the attempt's end to the libraries that the handler itself has set up."""

    async def end_again() -> None:
        if isinstance(ending, BaseException):
            raise ending
        attempt.completed = _is_completed(ending)

    if late := [each for each in integrations.active() if each not in integrated]:
        if (early_end := execution.early_end()) is not None:
            await _finish_steps(handler, execution)
            ending = early_end
        late_ns = monotonic_ns() - execution.started_ns
        attempt = integrations.Attempt(
            execution.job(), handler.is_async, execution.has_executor_calls, late_ns
        )
        layers = [partial(each.middleware, attempt) for each in late]
        await run_inside(layers, end_again, handler.is_async)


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

    from queued.worker.running.lasting_loop import run_to_end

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
