"""Finds the job that the calling code belongs to, in whichever thread it runs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from weakref import WeakSet

from queued.calling_job import CallingJob
from queued.inheritance import passed_on_by
from queued.worker.context import JobContext
from queued.worker.execution import Execution, current_execution, executor_execution

#: A worker puts `RunningJob.find` here, which also knows the threads that a job starts.
find_execution: Callable[[], Execution | None] = current_execution.get


def current_job() -> JobContext | None:
    """The running job's context, in any handler or task. Outside one it is None."""
    execution = find_execution()
    return execution.job() if execution and execution.handler else None


class RunningJob:
    """A thread does not inherit context variables, so this notes those that a sync job starts.

    They belong to that job while it runs, and to no job afterwards.
    """

    def __init__(self) -> None:
        self.sync_execution: Execution | None = None
        self._threads: WeakSet[threading.Thread] = WeakSet()
        self._threads_owner: Execution | None = None

    def watch_threads(self) -> None:
        """Wraps `Thread.start`, because no hook tells who starts a thread.

        The audit event for it is missing from some Python versions, and a list of the threads that
        were alive before the job would take the children of a leftover thread for the job's.
        """
        start = threading.Thread.start

        @wraps(start)
        def start_and_note(thread: threading.Thread) -> None:
            self._on_thread_start(thread)
            start(thread)

        threading.Thread.start = start_and_note  # type: ignore[method-assign,assignment]

    @contextmanager
    def watching_threads(self) -> Iterator[None]:
        """The same for a while, in a process that is not ours."""
        start = threading.Thread.start
        self.watch_threads()
        try:
            yield
        finally:
            threading.Thread.start = start  # type: ignore[method-assign]

    def _on_thread_start(self, thread: threading.Thread) -> None:
        execution = self.sync_execution
        if execution and self.find() is execution:
            if self._threads_owner is not execution:
                self._threads, self._threads_owner = WeakSet(), execution
            self._threads.add(thread)

    def find(self) -> Execution | None:
        if execution := current_execution.get() or executor_execution.get():
            return execution
        execution, thread = self.sync_execution, threading.current_thread()
        is_its_thread = self._threads_owner is execution and thread in self._threads
        return execution if is_its_thread or thread is threading.main_thread() else None

    def for_clients(self) -> CallingJob:
        if (execution := self.find()) is None:
            return CallingJob()
        record = execution.jobs.record(execution.position, default_max_attempts=1)
        return CallingJob(record.id, passed_on_by(record))
