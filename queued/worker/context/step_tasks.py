"""Runs the steps of async code, so that a suspension in another branch cannot cut them short."""

from __future__ import annotations

import asyncio
import inspect
import threading
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import Any

from queued.model.calling_job import RunningStep, current_step
from queued.worker.context.step_results import StepResult
from queued.worker.context.steps import StepCall, Steps

_POLL_S = 0.005


class StepTask(asyncio.Task[str]):
    """Calls a step's function, and stores and returns its result.

    When one branch suspends the job, a task group or a `gather` cancels the others. This task then
    refuses, and whoever awaits it is cancelled only when it has ended. The step's own timeouts
    still work, because they cancel it from inside. It also refuses once the function has returned,
    so that the result is stored.
    """

    def __init__(self, call: StepCall, function: Callable[[], Any], result: StepResult) -> None:
        self._call = call
        self._own_step: RunningStep | None = None
        self._is_storing = False
        self.thread = threading.current_thread()
        super().__init__(self._run(function, result))
        call.task = self
        self.add_done_callback(lambda _: call.end())

    async def _run(self, function: Callable[[], Any], result: StepResult) -> str:
        with self._call:
            with self._call.running_function() as self._own_step:
                if inspect.isawaitable(value := function()):
                    value = await value
                text = result.encode(value)
            self._is_storing = True
            await asyncio.to_thread(self._call.store, text)
        return text

    def cancel(self, *args: Any, **kwargs: Any) -> bool:
        caller = current_step.get()
        is_from_inside = caller is not None and caller.is_within(self._own_step)
        steps = self._call.steps
        is_finishing = steps.ending is not None and not steps.is_aborted and not is_from_inside
        if is_finishing or self._is_storing:
            return False
        return super().cancel(*args, **kwargs)


async def load(steps: Steps) -> None:
    """Reads the stored steps without blocking the loop."""
    if not steps.is_loaded:
        await asyncio.to_thread(steps.earlier)


async def wait_in_thread(wait: Callable[..., Any], call: StepCall, *args: Any) -> Any:
    """Runs one of `waits`, which ends the call. The thread goes on if the caller is cancelled."""
    in_context = partial(copy_context().run, wait, call, *args)
    future = asyncio.get_running_loop().run_in_executor(None, in_context)
    future.add_done_callback(asyncio.Future.exception)  # Otherwise asyncio logs it as an error.
    return await asyncio.shield(future)


def finish_on_stopped_loops(steps: Steps) -> None:
    """A sync handler's `run_until_complete` stops its loop as soon as one branch suspends."""
    for call in list(steps.running):
        task = call.task
        if isinstance(task, StepTask) and task.thread is threading.current_thread():
            if (loop := task.get_loop()).is_closed():
                call.end()
            elif not loop.is_running():
                loop.run_until_complete(asyncio.wait([task]))


async def wait_for_running(steps: Steps) -> None:
    """Returns when no step is running, in any task or thread."""
    while steps.running:
        await asyncio.sleep(_POLL_S)
