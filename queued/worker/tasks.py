"""What keeps async jobs that share a loop apart."""

from __future__ import annotations

import asyncio
import inspect
import types
from collections.abc import Callable, Generator
from contextvars import copy_context
from typing import Any


@types.coroutine
def apart(function: Callable[..., Any], *arguments: Any) -> Generator[Any, Any, Any]:
    """Awaits a call with context variables of its own, as a task would, at far less cost."""
    context = copy_context()
    coroutine = context.run(function, *arguments)
    resume, value = coroutine.send, None
    while True:
        try:
            awaited = context.run(resume, value)
        except StopIteration as stop:
            return stop.value
        try:
            resume, value = coroutine.send, (yield awaited)
        except BaseException as error:
            resume, value = coroutine.throw, error


def is_left_by_gather(task: asyncio.Future[Any]) -> bool:
    """When one branch raises, `gather` leaves the others running. asyncio has no public way to tell
    these from tasks that are meant to outlive a job, such as those of a connection pool."""
    for callback, _ in getattr(task, "_callbacks", None) or ():
        if getattr(callback, "__qualname__", "").endswith("gather.<locals>._done_callback"):
            gathered = inspect.getclosurevars(callback).nonlocals.get("outer")
            return bool(gathered and gathered.done())
    return False


def take_cancellation() -> bool:
    """Whether the current task itself was cancelled, and not only something that it awaited. The
    batch's next job does not inherit that. Before Python 3.11 a task cannot tell."""
    task: Any = asyncio.current_task()
    cancelled = hasattr(task, "cancelling") and task.cancelling() > 0
    while cancelled and task.uncancel():
        pass
    return cancelled
