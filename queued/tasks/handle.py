"""What enqueuing a task returns."""

from __future__ import annotations

import json
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, Generic, TypeVar

from queued.errors import JobFailed
from queued.model.job import Job
from queued.model.results import with_note
from queued.tasks import clients

T_co = TypeVar("T_co", covariant=True)


class TaskHandle(Generic[T_co]):
    """The job that a task's `enqueue` has stored. `id` is the job's id."""

    def __init__(
        self, job_id: int, decode: Callable[[str], T_co], client: clients.AnyClient | None
    ) -> None:
        self.id = job_id
        self._decode = decode
        self._client = client

    def __repr__(self) -> str:
        return f"<TaskHandle of job {self.id}>"

    def result(self, timeout: float | timedelta | str | None = None) -> T_co:
        """Waits for the job and returns its result. Raises JobFailed or WaitTimeout."""
        return self._result_of(clients.sync_client(self._client).wait(self.id, timeout))

    async def aresult(self, timeout: float | timedelta | str | None = None) -> T_co:
        """`result` for async code."""
        return self._result_of(await clients.async_client(self._client).wait(self.id, timeout))

    def get(self) -> Job:
        """Returns the job as it is now."""
        return clients.sync_client(self._client).get(self.id)

    async def aget(self) -> Job:
        """`get` for async code."""
        return await clients.async_client(self._client).get(self.id)

    def cancel(self, by: str | None = None, *, force: bool = False, connection: Any = None) -> Job:
        """Cancels the job as `Client.cancel` does, and returns it."""
        client = clients.sync_client(self._client)
        return client.cancel(self.id, by, force=force, connection=connection)

    async def acancel(
        self, by: str | None = None, *, force: bool = False, connection: Any = None
    ) -> Job:
        """`cancel` for async code."""
        client = clients.async_client(self._client)
        return await client.cancel(self.id, by, force=force, connection=connection)

    def reschedule(
        self,
        *,
        delay: timedelta | str | None = None,
        run_at: datetime | None = None,
        priority: int | None = None,
    ) -> Job:
        """Changes the pending job as `Client.reschedule` does, and returns it."""
        client = clients.sync_client(self._client)
        return client.reschedule(self.id, delay=delay, run_at=run_at, priority=priority)

    async def areschedule(
        self,
        *,
        delay: timedelta | str | None = None,
        run_at: datetime | None = None,
        priority: int | None = None,
    ) -> Job:
        """`reschedule` for async code."""
        client = clients.async_client(self._client)
        return await client.reschedule(self.id, delay=delay, run_at=run_at, priority=priority)

    def _result_of(self, job: Job) -> T_co:
        if job.state != "completed":
            raise JobFailed(job)
        return self._decode(with_note(json.dumps(job.result), job.result_note))
