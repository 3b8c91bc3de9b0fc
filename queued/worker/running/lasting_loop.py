"""The one event loop of a worker, on which connections and pools last from job to job."""

from __future__ import annotations

import asyncio
import atexit
import logging
import sys
from collections.abc import Awaitable
from contextlib import suppress
from typing import TypeVar

from queued.worker.context.execution import current_execution
from queued.worker.running.event_loop import JobLoop, StandardJobLoop

T = TypeVar("T")
_loop: JobLoop | None = None


def lasting_loop() -> JobLoop:
    """Returns the loop, and makes it the thread's current one. A handler may have closed it."""
    global _loop
    if _loop is None or _loop.is_closed():
        _loop = _new_loop()
    asyncio.set_event_loop(_loop)
    return _loop


def _new_loop() -> JobLoop:
    """Makes a loop of the kind that the application's policy gives."""
    usual = asyncio.new_event_loop()
    usual.close()
    if (uvloop := sys.modules.get("uvloop")) and isinstance(usual, uvloop.Loop):
        from queued.worker.running.uvloop_loop import UvloopJobLoop

        return UvloopJobLoop()
    if type(usual) is not asyncio.SelectorEventLoop:
        logging.getLogger(__name__).warning(
            "Jobs run on asyncio's own loop or on uvloop, so %s is not used.", type(usual).__name__
        )
    return StandardJobLoop()


@atexit.register
def _close() -> None:
    if _loop and not _loop.is_running():
        _loop.close()


def run_to_end(awaitable: Awaitable[T]) -> T:
    """Runs a job's awaitable from sync code, and then ends the work that it has abandoned."""
    loop = awaitable.get_loop() if isinstance(awaitable, asyncio.Future) else lasting_loop()
    task = asyncio.Task(_await_and_tidy(awaitable), loop=loop)
    try:
        return loop.run_until_complete(task)
    finally:
        # SIGTERM raises SystemExit wherever the loop is, and the job's `finally` blocks must run.
        if task.cancel():
            with suppress(asyncio.CancelledError):
                loop.run_until_complete(task)


async def _await_and_tidy(awaitable: Awaitable[T]) -> T:
    try:
        return await awaitable
    finally:
        if (execution := current_execution.get()) and execution.background:
            await execution.background.end_abandoned()
