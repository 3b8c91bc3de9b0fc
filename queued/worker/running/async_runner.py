"""Runs batches of async jobs side by side, on one event loop that lasts as long as the worker."""

from __future__ import annotations

import asyncio
import os
import signal
import sys
import traceback
import types
from collections.abc import Coroutine, Generator
from contextlib import suppress
from contextvars import copy_context
from typing import Any, TypeVar

from queued.protocol.messages import AbortAnswered, Order, RunBatch
from queued.protocol.shared_state import BATCH_ON_LOOP, BATCH_TO_INTERRUPT, INTERRUPT_SIGNAL
from queued.worker.context.execution import Execution
from queued.worker.running.batches import BatchRun, Worker
from queued.worker.running.directories import Directories
from queued.worker.running.event_loop import current_batch
from queued.worker.running.execute import execute
from queued.worker.running.lasting_loop import lasting_loop

T = TypeVar("T")
_CLEANUP_S = 1.0
_RECHECK_INTERVAL_S = 0.25


class AsyncRunner:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._loop = lasting_loop()
        self._loop.directories = Directories()  # A sync job may have made the loop elsewhere.
        self._loop.report_steps_to(worker.shared.cells)
        self._tasks: dict[int, asyncio.Task[None]] = {}  # Each of these is by batch.
        self._executions: dict[int, Execution] = {}
        self._aborts: dict[int, asyncio.Task[None]] = {}
        self._interrupted: set[int] = set()
        self._orders_ended = False

    def serve(self, orders: list[Order]) -> None:
        signal.signal(INTERRUPT_SIGNAL, self._on_interrupt)
        self._loop.add_reader(self._worker.channel.orders_fd, self._read)
        self._carry_out(orders)
        while not self._orders_ended:
            # A job's task may raise these. The job gets them too when it awaits that task.
            with suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()

    def _read(self) -> None:
        if (orders := self._worker.channel.receive()) is None:
            self._orders_ended = True
            self._loop.stop()
        else:
            self._carry_out(orders)

    def _carry_out(self, orders: list[Any]) -> None:
        for order in orders:
            if isinstance(order, RunBatch):
                token = current_batch.set(order.batch)
                self._tasks[order.batch] = asyncio.Task(self._run(order), loop=self._loop)
                current_batch.reset(token)
            else:  # It waits a turn, so that a batch that arrived with it has started.
                self._loop.call_soon(self._abort, order.batch)

    async def _run(self, order: RunBatch) -> None:
        number, batch = order.batch, BatchRun(self._worker, order)
        try:
            await self._run_jobs(number, batch)
        except Exception:  # Left to end only this task, it would leave the job running for ever.
            traceback.print_exc(file=sys.__stderr__)
            os._exit(1)
        finally:
            del self._tasks[number]
            self._executions.pop(number, None)

    async def _run_jobs(self, number: int, batch: BatchRun) -> None:
        worker = self._worker
        for handler, execution in batch:
            self._executions[number] = execution
            outcome = await _in_own_context(execute(handler, execution, worker.daemon))
            if execution.background and not self._is_stopping(number):
                with suppress(asyncio.CancelledError):  # The abort then finds the work.
                    await execution.background.end_abandoned()
            self._loop.directories.reset()
            if len(self._tasks) == 1:  # Otherwise the alarm may be a neighbour's.
                signal.alarm(0)
            if (self._aborts or self._interrupted) and self._is_stopping(number):
                worker.capture.flush(execution)
                # An interrupt ends this task before the Abort is read. Without an answer in
                # progress the loop could idle, and the supervisor would take it for blocked.
                if number not in self._aborts:
                    self._abort(number)
                return
            batch.report(execution, outcome)

    def _is_stopping(self, batch: int) -> bool:
        return batch in self._aborts or batch in self._interrupted

    def _on_interrupt(self, *_: object) -> None:
        """Frees the loop from a job that is blocking it in Python code.

        The exception can leave shared objects in any state, so the job is never reported as
        stopped. The supervisor replaces this worker once its other jobs have ended.
        """
        cells = self._worker.shared.cells
        if (batch := cells[BATCH_ON_LOOP]) and batch == cells[BATCH_TO_INTERRUPT]:
            self._interrupted.add(batch)
            raise asyncio.CancelledError

    def _abort(self, batch: int) -> None:
        if task := self._tasks.get(batch):
            task.cancel()
            self._executions[batch].abort_steps()
            answer = self._answer_abort(task, self._executions[batch])
            self._aborts[batch] = asyncio.Task(answer, loop=self._loop)

    async def _answer_abort(self, task: asyncio.Task[None], execution: Execution) -> None:
        batch, send = execution.batch, self._worker.channel.send

        def has_stopped() -> bool:
            return (
                task.done()
                and batch not in self._interrupted
                and not self._loop.has_work_of(execution)
            )

        await asyncio.wait([task], timeout=_CLEANUP_S)
        await asyncio.sleep(0.02)  # What its `finally` blocks have cancelled needs a turn to end.
        if not has_stopped():
            send(AbortAnswered(batch, stopped=False))
            while not has_stopped():
                await asyncio.sleep(_RECHECK_INTERVAL_S)
        send(AbortAnswered(batch, stopped=True))
        del self._aborts[batch]


@types.coroutine
def _in_own_context(coroutine: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
    """Gives a coroutine context variables of its own, as a task would, at far less cost."""
    context = copy_context()
    resume: Any = coroutine.send
    value = None
    while True:
        try:
            awaited = context.run(resume, value)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        try:
            resume, value = coroutine.send, (yield awaited)
        except BaseException as error:
            resume, value = coroutine.throw, error
