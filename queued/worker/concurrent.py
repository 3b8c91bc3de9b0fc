"""Runs batches of async jobs side by side, on one event loop that lasts as long as the worker."""

from __future__ import annotations

import asyncio
import os
import sys
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from queued import wire
from queued.outcome import Kind, Outcome
from queued.system import processes
from queued.worker import responses, tasks
from queued.worker.runner import Runner, start

_CLEANUP_S = 1.0
# As by a neighbour that tidies up with `asyncio.all_tasks()`.
_CANCELLED_FROM_OUTSIDE = Outcome(Kind.INTERRUPTED, error="Code in its process cancelled its task")


class _Threads:
    """Knows which jobs have work in executors, which cancelling their tasks does not stop."""

    def __init__(self, current_job: Callable[[], int | None]) -> None:
        self._current_job = current_job
        self._working: dict[Future[Any], int | None] = {}

    def follow(self, loop: Any, adopt: Callable[[asyncio.Future[Any]], Any]) -> None:
        """Also when the application brings an executor of its own, or makes that the default."""

        def run_in_executor(executor: Any, func: Any, *args: Any) -> Any:
            future = (executor or loop._default_executor).submit(func, *args)
            self._working[future] = self._current_job()
            future.add_done_callback(self._working.pop)
            return adopt(asyncio.wrap_future(future, loop=loop))

        loop.set_default_executor(ThreadPoolExecutor())
        loop.run_in_executor = run_in_executor

    def work_for(self, job_id: int) -> bool:
        return job_id in list(self._working.values())


class Concurrent:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._current_job = runner.capture.async_job
        self._threads = _Threads(lambda: self._current_job.get(None))
        self._batches: dict[int, asyncio.Task[None]] = {}
        self._jobs: dict[int, int] = {}
        self._aborts: dict[int, asyncio.Task[None]] = {}
        self._tasks: dict[int, set[asyncio.Future[Any]]] = {}  # that each job has started

    def serve(self, orders: list[Any]) -> None:
        loop = self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
        self._threads.follow(loop, self._adopt)
        loop.set_task_factory(self._make_task)
        loop.add_reader(self._runner.channel.orders_fd, self._read)
        self._obey(orders)
        self._open = True
        while self._open:
            try:
                loop.run_forever()
            except (SystemExit, KeyboardInterrupt):
                continue  # from a task of some job, which gets it too when it awaits that task

    def _make_task(self, loop: Any, coroutine: Any, **options: Any) -> asyncio.Future[Any]:
        return self._adopt(asyncio.Task(coroutine, loop=loop, **options))

    def _adopt(self, task: asyncio.Future[Any]) -> asyncio.Future[Any]:
        if (job_id := self._current_job.get(None)) is not None:
            self._tasks.setdefault(job_id, set()).add(task)
            task.add_done_callback(partial(self._forget, job_id))
        return task

    def _forget(self, job_id: int, task: asyncio.Future[Any]) -> None:
        self._tasks[job_id].remove(task)
        if not self._tasks[job_id]:
            del self._tasks[job_id]

    def _read(self) -> None:
        if (orders := self._runner.channel.receive()) is None:
            self._open = False
            self._loop.stop()
        else:
            self._obey(orders)

    def _obey(self, orders: list[Any]) -> None:
        for order, batch, *rest in orders:
            if order == wire.RUN:
                self._batches[batch] = asyncio.Task(self._run(batch, *rest), loop=self._loop)
            else:  # a turn later, by when a batch that came with it has begun
                self._loop.call_soon(self._abort, batch)

    async def _run(self, batch: int, deadline: float, _: bool, jobs: list[list[Any]]) -> None:
        runner = self._runner
        try:
            for job, began in runner.turns(batch, deadline, jobs):
                self._jobs[batch] = job[0]
                self._current_job.set(job[0])
                handler = runner.handlers[job[1]]
                try:
                    if len(jobs) == 1:
                        value = await start(handler, job, runner.home)
                    else:
                        value = await tasks.apart(start, handler, job, runner.home)
                except BaseException as error:
                    value = responses.raised(error, handler.retry_on)
                    if isinstance(error, asyncio.CancelledError) and tasks.take_cancellation():
                        value = _CANCELLED_FROM_OUTSIDE
                if job[0] in self._tasks and batch not in self._aborts:
                    await self._end_branches(job[0])
                if batch in self._aborts:
                    runner.capture.finish(job[0])
                    return
                runner.report(batch, job[0], began, value)
        except Exception:  # lost with this task, it would leave the job running for ever
            traceback.print_exc(file=sys.__stderr__)
            os._exit(1)
        finally:
            del self._batches[batch], self._jobs[batch]

    async def _end_branches(self, job_id: int) -> None:
        """As `asyncio.run` does. Left alone, they could run beside the job's retry, or wait for
        ever for the branch that failed."""
        with suppress(asyncio.CancelledError):  # by an abort, which then finds them still there
            while branches := list(filter(tasks.is_left_by_gather, self._tasks.get(job_id, ()))):
                for branch in branches:
                    branch.cancel()
                await asyncio.wait(branches)
                while self._threads.work_for(job_id):
                    await asyncio.sleep(0.01)

    def _abort(self, batch: int) -> None:
        """Stops one job without harming the others, if it can be shown to have stopped."""
        if task := self._batches.get(batch):
            task.cancel()
            answer = self._answer_abort(batch, task, self._jobs[batch])
            self._aborts[batch] = asyncio.Task(answer, loop=self._loop)

    async def _answer_abort(self, batch: int, task: asyncio.Task[None], job_id: int) -> None:
        await asyncio.wait([task], timeout=_CLEANUP_S)
        await asyncio.sleep(0.02)  # for its clean-up to take effect
        stopped = (
            task.done()
            and job_id not in self._tasks
            and not self._threads.work_for(job_id)
            and not processes.children(os.getpid())
        )
        self._runner.channel.send(wire.ABORTED, batch, stopped)
        if stopped:
            del self._aborts[batch]
