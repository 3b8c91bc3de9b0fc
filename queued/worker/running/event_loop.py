"""The event loop of a worker. It records which job each piece of work belongs to."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any

from queued.model.outcome import is_suspension
from queued.protocol.shared_state import BATCH_ON_LOOP, LOOP_STEPS
from queued.system import processes
from queued.worker.context.background import unexplained_work_since
from queued.worker.context.execution import Execution, current_execution, executor_execution
from queued.worker.running.directories import Directories
from queued.worker.running.job_tasks import background_of_current_job, make_task

_MAX_REMEMBERED_CHILDREN = 1000

current_batch: ContextVar[int] = ContextVar("queued_batch", default=0)


class JobLoop(asyncio.AbstractEventLoop):
    """Goes before a real loop in a list of base classes, and overrides only public methods."""

    def __init__(self) -> None:
        # The supervisor watches the steps only of a loop that runs all the time.
        self._shared_cells: Any = {LOOP_STEPS: 0}
        self._executor: Executor = ThreadPoolExecutor(thread_name_prefix="asyncio")
        self._executor_threads: set[int] = set()
        self._child_owners: dict[int, Execution | None] = {}
        self.directories = Directories()
        super().__init__()
        self.set_task_factory(make_task)

    def report_steps_to(self, cells: memoryview) -> None:
        self._shared_cells = cells

    def call_soon(self, callback: Any, *arguments: Any, context: Any = None) -> Any:  # type: ignore[override]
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

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """A task that a suspension has ended needs nobody to retrieve its exception."""
        if not is_suspension(context.get("exception")):
            super().call_exception_handler(context)

    def set_default_executor(self, executor: Any) -> None:
        super().set_default_executor(executor)
        self._executor = executor

    def run_in_executor(self, executor: Any, func: Any, *arguments: Any) -> Any:  # type: ignore[override]
        executor = executor or self._executor
        if isinstance(executor, ThreadPoolExecutor):
            func = partial(self._call_in_thread, current_execution.get(), func)
        call = executor.submit(func, *arguments)
        if background := background_of_current_job():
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


class StandardJobLoop(JobLoop, asyncio.SelectorEventLoop):  # type: ignore[misc]
    """asyncio's own loop, for jobs."""
