"""Runs the steps of async code, so that a suspension in another branch cannot cut them short."""

from __future__ import annotations

import asyncio
import inspect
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
    still work, because they cancel it from inside.
    """

    def __init__(self, call: StepCall, function: Callable[[], Any], result: StepResult) -> None:
        self._call = call
        self._own_step: RunningStep | None = None
        super().__init__(self._run(function, result))
        self.add_done_callback(lambda _: call.end())

    async def _run(self, function: Callable[[], Any], result: StepResult) -> str:
        with self._call.running_function() as self._own_step:
            if inspect.isawaitable(value := function()):
                value = await value
        await asyncio.to_thread(self._call.store, text := result.encode(value))
        return text

    def cancel(self, *args: Any, **kwargs: Any) -> bool:
        caller = current_step.get()
        is_from_inside = caller is not None and caller.is_within(self._own_step)
        if self._call.steps.ending is not None and not is_from_inside:
            return False
        return super().cancel(*args, **kwargs)


async def load(steps: Steps) -> None:
    """Reads the stored steps without blocking the loop."""
    if not steps.is_loaded:
        await asyncio.to_thread(steps.earlier)


async def wait_in_thread(wait: Callable[..., Any], call: StepCall, *args: Any) -> Any:
    """Runs one of `waits`, which ends the call. The thread goes on if the caller is cancelled."""
    in_context = partial(copy_context().run, wait, call, *args)
    return await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, in_context))


async def wait_for_running(steps: Steps) -> None:
    """Returns when no step is running, in any task or thread."""
    while steps.running:
        await asyncio.sleep(_POLL_S)
