"""Lets a drain, which blocks a thread of its own, run async jobs on the test's event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import copy_context
from typing import Any, TypeVar

from queued.worker.loading.handlers import LoadedHandler

T = TypeVar("T")


class LentLoop:
    """The running loop, for as long as `lend_to` lasts."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._job: asyncio.Task[Any] | None = None
        self.is_withdrawn = False

    async def lend_to(self, drain: Callable[[], T]) -> T:
        """Calls `drain` in a thread. A cancellation reaches its job, and waits for that thread."""
        thread = self._loop.run_in_executor(None, copy_context().run, drain)
        try:
            return await asyncio.shield(thread)
        except asyncio.CancelledError:
            self.is_withdrawn = True
            if self._job:
                self._job.cancel()
            await asyncio.gather(thread, return_exceptions=True)
            raise

    def run(self, job: Coroutine[Any, Any, T]) -> T:
        """Runs the coroutine on the loop, and blocks the drain's thread until it ends."""
        return asyncio.run_coroutine_threadsafe(self._await(job), self._loop).result()

    def adopt(self, handler: LoadedHandler) -> LoadedHandler:
        """An async function behind a plain decorator looks sync, and needs the loop too."""

        def call(*args: Any, **kwargs: Any) -> Any:
            value = handler.call(*args, **kwargs)
            return self.run(value) if isinstance(value, Coroutine) else value

        return handler if handler.is_async else handler._replace(call=call)

    async def _await(self, job: Coroutine[Any, Any, T]) -> T:
        if self.is_withdrawn:
            job.close()
            raise asyncio.CancelledError
        self._job = asyncio.current_task()
        return await job
