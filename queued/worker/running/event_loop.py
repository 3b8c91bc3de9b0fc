"""The event loop of a worker. It records which job each piece of work belongs to.

It overrides only public methods, so it works with whatever loop the application's policy gives.
"""

from __future__ import annotations

import asyncio
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING, Any

from queued.protocol.shared_state import BATCH_ON_LOOP, LOOP_STEPS
from queued.system import processes
from queued.worker.context.background import BackgroundWork, unexplained_work_since
from queued.worker.context.execution import Execution, current_execution, executor_execution
from queued.worker.running.directories import Directories

_MAX_REMEMBERED_CHILDREN = 1000
_LoopBase = asyncio.BaseEventLoop if TYPE_CHECKING else object

current_batch: ContextVar[int] = ContextVar("queued_batch", default=0)


def _background_of_current_job() -> BackgroundWork | None:
    if (execution := current_execution.get()) is None:
        return None
    execution.background = execution.background or BackgroundWork()
    return execution.background


def _is_gather(frame: FrameType | None) -> bool:
    """In Python 3.9, `gather` leaves its work to `_gather`."""
    return (
        frame is not None
        and frame.f_code.co_name in ("gather", "_gather")
        and frame.f_code.co_filename == asyncio.gather.__code__.co_filename
    )


class _JobTask(asyncio.Task):  # type: ignore[type-arg]
    """A task that a job has started."""

    def __init__(self, coroutine: Any, background: BackgroundWork, **options: Any) -> None:
        self._background = background
        super().__init__(coroutine, **options)
        background.tasks.add(self)
        self.add_done_callback(background.forget_task)

    def add_done_callback(self, *arguments: Any, **options: Any) -> None:
        # A gather waits for its branches by this call, and no longer does once one has raised.
        is_gather = _is_gather(sys._getframe().f_back)
        if is_gather and not self.done() and _background_of_current_job() is self._background:
            self._background.gathered[self] = asyncio.current_task()
        super().add_done_callback(*arguments, **options)


def _make_task(loop: Any, coroutine: Any, **options: Any) -> asyncio.Future[Any]:
    if (background := _background_of_current_job()) is None:
        return asyncio.Task(coroutine, loop=loop, **options)
    return _JobTask(coroutine, background, loop=loop, **options)


class JobLoop(_LoopBase):  # type: ignore[misc,valid-type]
    def __init__(self) -> None:
        # The supervisor watches the steps only of a loop that runs all the time.
        self._shared_cells: Any = {LOOP_STEPS: 0}
        self._executor: Executor = ThreadPoolExecutor(thread_name_prefix="asyncio")
        self._executor_threads: set[int] = set()
        self._child_owners: dict[int, Execution | None] = {}
        self.directories = Directories()
        super().__init__()
        self.set_task_factory(_make_task)

    @classmethod
    def create(cls) -> JobLoop:
        usual = asyncio.new_event_loop()
        usual.close()
        loop: JobLoop = type(cls.__name__, (cls, type(usual)), {})()
        return loop

    def report_steps_to(self, cells: memoryview) -> None:
        self._shared_cells = cells

    def call_soon(self, callback: Any, *arguments: Any, context: Any = None) -> Any:
        """Every step of every task passes through here."""
        return super().call_soon(self._step, callback, arguments, context=context)

    def _step(self, callback: Callable[..., object], arguments: tuple[Any, ...]) -> None:
        cells = self._shared_cells
        cells[LOOP_STEPS] += 1
        cells[BATCH_ON_LOOP] = batch = current_batch.get()
        self.directories.switch_to(batch)
        try:
            callback(*arguments)
        finally:
            cells[BATCH_ON_LOOP] = 0

    def set_default_executor(self, executor: Any) -> None:
        super().set_default_executor(executor)
        self._executor = executor

    def run_in_executor(self, executor: Any, func: Any, *arguments: Any) -> Any:
        executor = executor or self._executor
        if isinstance(executor, ThreadPoolExecutor):
            func = partial(self._call_in_thread, current_execution.get(), func)
        call = executor.submit(func, *arguments)
        if background := _background_of_current_job():
            background.executor_calls[call] = asyncio.current_task(self)
            call.add_done_callback(background.executor_calls.pop)
        return asyncio.wrap_future(call, loop=self)

    def _call_in_thread(
        self, execution: Execution | None, func: Callable[..., object], *arguments: object
    ) -> object:
        self._executor_threads.add(threading.get_native_id())
        token = executor_execution.set(execution)
        try:
            return copy_context().run(func, *arguments)  # The thread goes on to serve other jobs.
        finally:
            executor_execution.reset(token)

    async def subprocess_exec(self, *arguments: Any, **options: Any) -> Any:
        return self._remember_child(await super().subprocess_exec(*arguments, **options))

    async def subprocess_shell(self, *arguments: Any, **options: Any) -> Any:
        return self._remember_child(await super().subprocess_shell(*arguments, **options))

    def _remember_child(self, started: Any) -> Any:
        owners = self._child_owners
        if len(owners) > _MAX_REMEMBERED_CHILDREN:
            for pid in owners.keys() - processes.children(os.getpid()):
                del owners[pid]
        owners[started[0].get_pid()] = current_execution.get()
        return started

    def has_work_of(self, execution: Execution) -> bool:
        """Whether anything that the job has started may still be running."""
        background = execution.background
        if background and (background.tasks or background.executor_calls):
            return True
        of_others = {pid for pid, owner in self._child_owners.items() if owner is not execution}
        return unexplained_work_since(execution.started_ns, of_others | self._executor_threads)
