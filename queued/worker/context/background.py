"""What an async job has started beside its own task: tasks, executor calls, threads, processes.

Cancelling a job's task stops none of these, and a retry must not run beside them.
"""

from __future__ import annotations

import asyncio
import os
import threading
import time
from concurrent.futures import Future
from typing import Any

from queued.system import processes

_START_TIME_RESOLUTION_S = 0.02
Task = asyncio.Future[Any]


class BackgroundWork:
    def __init__(self) -> None:
        self.tasks: set[Task] = set()
        # The values of these two are the tasks that wait for them.
        self.gathered: dict[Task, Task | None] = {}
        self.executor_calls: dict[Future[Any], Task | None] = {}

    def forget_task(self, task: Task) -> None:
        self.tasks.discard(task)
        self.gathered.pop(task, None)

    async def end_abandoned(self) -> None:
        """Called by the job's own task, after the handler has ended.

        When one branch of a `gather` raises, the others go on. This cancels those, and waits for
        executor calls that nothing awaits any more. Other tasks stay, since they may be meant to
        outlive the job, as those of a connection pool are.
        """
        own_task = asyncio.current_task()

        def abandoned(waiters: dict[Any, Task | None]) -> list[Any]:
            items = list(waiters.items())  # Executor calls end in other threads.
            return [work for work, task in items if task is own_task or (task and task.done())]

        while branches := abandoned(self.gathered):
            for branch in branches:
                branch.cancel()
            await asyncio.wait(branches)
        while abandoned(self.executor_calls):
            await asyncio.sleep(0.01)


def unexplained_work_since(started_ns: int, explained: set[int]) -> bool:
    """Whether a thread or child process that may be a job's is alive.

    It may be the job's if it is younger than the job, and its id is not among those `explained`.
    """
    # Before Python 3.12, asyncio waits for each subprocess in a thread.
    threads = [t.native_id for t in threading.enumerate() if "waitpid-" not in t.name]
    job_age_s = (time.monotonic_ns() - started_ns) / 1e9 + _START_TIME_RESOLUTION_S
    return any(
        (age_s := processes.age_s(pid)) is not None and age_s < job_age_s
        for pid in [*threads, *processes.children(os.getpid())]
        if pid and pid != os.getpid() and pid not in explained
    )
