"""Stores the steps of running jobs. Those that arrive during one commit share the next."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TypeVar

from queued.errors import InvalidValue, QueuedError, WrongState
from queued.protocol import control
from queued.store.driver.statement import Operation
from queued.store.queue import steps
from queued.supervisor import step_requests
from queued.supervisor.claimed import Claim
from queued.supervisor.cluster.connection import SupervisorConnection
from queued.supervisor.slots.batch import Batch

T = TypeVar("T")
_Answer = asyncio.Future[steps.Written | None]
_Waiter = tuple[steps.NewSteps, _Answer]
_MAX_STEPS_PER_WRITE = 64  # A result can have 1 MiB.
_NEXT_STEP_WAIT_S = 0.001


class StepWriter:
    def __init__(self, connection: SupervisorConnection, batches: Mapping[int, Batch]) -> None:
        self._connection = connection
        self._batches = batches
        self._waiting: asyncio.Queue[_Waiter] = asyncio.Queue()

    def claim_of(self, batch: int) -> Claim:
        """The claim of a running batch. It raises WrongState if the batch has ended."""
        if (running := self._batches.get(batch)) is None:
            raise WrongState("This run no longer holds its job, so it cannot use steps.")
        return running.claim

    async def read(self, request: step_requests.Read) -> control.Answer:
        return await self._perform(partial(step_requests.read, request))

    async def store(self, request: control.StoreSteps) -> control.Answer:
        """Returns when the steps are committed, however long the database is away."""
        token = self.claim_of(request.batch).token
        written: _Answer = asyncio.get_running_loop().create_future()
        self._waiting.put_nowait((steps.NewSteps(request.job_id, token, request.steps), written))
        return step_requests.stored(request.job_id, await written)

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
        for (_, written), answer in zip(group, answers, strict=True):
            if not written.done():
                written.set_result(answer)

    async def _perform(self, operation: Callable[[], Operation[T]]) -> T:
        while True:
            try:
                await self._connection.available()
                return await self._connection.perform(operation())
            except InvalidValue:
                raise
            except QueuedError as error:
                await self._connection.back_off(error, "storing steps")
