"""Records the asyncio tasks that each job starts, and which of them are branches of a gather."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

from queued.worker.context.background import BackgroundWork
from queued.worker.context.execution import current_execution


def background_of_current_job() -> BackgroundWork | None:
    if (execution := current_execution.get()) is None:
        return None
    execution.background = execution.background or BackgroundWork()
    return execution.background


def make_task(loop: Any, coroutine: Any, **options: Any) -> asyncio.Future[Any]:
    """The loop's task factory."""
    if (background := background_of_current_job()) is None:
        return asyncio.Task(coroutine, loop=loop, **options)
    return _JobTask(coroutine, background, loop=loop, **options)


class _JobTask(asyncio.Task[Any]):
    """A task that a job has started."""

    def __init__(self, coroutine: Any, background: BackgroundWork, **options: Any) -> None:
        self._background = background
        super().__init__(coroutine, **options)
        background.tasks.add(self)
        super().add_done_callback(background.forget_task)

    def add_done_callback(self, callback: Callable[[Any], object], /, **options: Any) -> None:
        is_branch = _belongs_to_gather(callback) and not self.done()
        if is_branch and background_of_current_job() is self._background:
            self._background.gathered[self] = asyncio.current_task()
        super().add_done_callback(callback, **options)


def _belongs_to_gather(callback: object) -> bool:
    """asyncio cannot say who waits for a task, but `gather` gives each branch a callback that is
    defined inside it. A task with any other callback may be meant to outlive the job."""
    is_from_asyncio = getattr(callback, "__module__", None) == asyncio.gather.__module__
    return is_from_asyncio and "gather.<locals>" in getattr(callback, "__qualname__", "")
