"""The daemon's tasks. One that fails ends the daemon, rather than leave it half alive."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from typing import Any

from queued.logs import log


class Tasks:
    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(self._on_loop_error)
        self._running: set[asyncio.Task[Any]] = set()
        self.ended: asyncio.Future[None] = loop.create_future()

    def spawn(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._on_done)
        return task

    def end(self, error: BaseException | None = None) -> None:
        if self.ended.done():
            return
        if error:
            self.ended.set_exception(error)
        else:
            self.ended.set_result(None)

    def cancel_all(self) -> None:
        for task in list(self._running):
            task.cancel()

    def _on_done(self, task: asyncio.Task[Any]) -> None:
        self._running.remove(task)
        if not task.cancelled() and (error := task.exception()):
            self.end(error)

    def _on_loop_error(self, _: object, context: dict[str, Any]) -> None:
        if "handle" in context and "exception" in context:  # a callback of ours
            self.end(context["exception"])
        else:
            log.warning("library.log", logger="asyncio", message=context["message"])
