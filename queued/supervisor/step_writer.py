"""Stores the steps of running jobs. Those that arrive during one commit share the next."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TypeVar

from queued.errors import InvalidValue, QueuedError
from queued.protocol.steps import Step
from queued.store.driver.statement import Operation
from queued.store.queue import steps
from queued.supervisor.cluster.connection import SupervisorConnection
from queued.supervisor.slots.batch import Batch

T = TypeVar("T")
_Waiter = tuple[steps.NewStep, asyncio.Future[bool]]
_MAX_STEPS_PER_WRITE = 64  # A result can have 1 MiB.
_NEXT_STEP_WAIT_S = 0.001


class StepWriter:
    def __init__(self, connection: SupervisorConnection, batches: Mapping[int, Batch]) -> None:
        self._connection = connection
        self._batches = batches
        self._waiting: asyncio.Queue[_Waiter] = asyncio.Queue()

    async def load(self, job_id: int) -> list[Step]:
        return await self._perform(partial(steps.load, job_id))

    async def store(self, batch: int, job_id: int, step: Step) -> None:
        """Returns when the step is committed, however long the database is away."""
        if (running := self._batches.get(batch)) is None:
            raise steps.job_lost(job_id)
        is_stored: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._waiting.put_nowait((steps.NewStep(job_id, running.claim.token, step), is_stored))
        if not await is_stored:
            raise steps.job_lost(job_id)

    async def run(self) -> None:
        expected = 0
        while True:
            group = await self._wait_for_next_steps(expected) or [await self._waiting.get()]
            while not self._waiting.empty() and len(group) < _MAX_STEPS_PER_WRITE:
                group.append(self._waiting.get_nowait())
            await self._write(group)
            expected = min(len(group) + self._waiting.qsize(), _MAX_STEPS_PER_WRITE)

    async def _wait_for_next_steps(self, expected: int) -> list[_Waiter]:
        """Waits a moment for the next steps of the jobs that the last commit has released.

        Otherwise jobs with short steps split into two groups, which take turns to commit.
        """
        group: list[_Waiter] = []
        if expected > 1:
            with suppress(TimeoutError):
                async with asyncio.timeout(_NEXT_STEP_WAIT_S):
                    while len(group) < expected:
                        group.append(await self._waiting.get())
        return group

    async def _write(self, group: list[_Waiter]) -> None:
        try:
            answers = await self._perform(partial(steps.store, [step for step, _ in group]))
        except InvalidValue as error:  # Only the job whose step is refused may fail for it.
            if len(group) > 1:
                for each in group:
                    await self._write([each])
            elif not group[0][1].done():
                group[0][1].set_exception(error)
            return
        for (_, is_stored), answer in zip(group, answers, strict=True):
            if not is_stored.done():
                is_stored.set_result(answer)

    async def _perform(self, operation: Callable[[], Operation[T]]) -> T:
        while True:
            try:
                await self._connection.available()
                return await self._connection.perform(operation())
            except InvalidValue:
                raise
            except QueuedError as error:
                await self._connection.back_off(error, "storing steps")
