"""Caches queries that get slower as the queue grows, so that requests stay fast."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")

_FAST_QUERY_S = 0.08
_REST_FACTOR = 10  # a slow query keeps the database busy for at most a tenth of the time


@dataclass(frozen=True)
class CachedResult(Generic[T]):
    value: T
    began_at: float
    cost_s: float

    @property
    def age_s(self) -> float:
        return time.monotonic() - self.began_at


class CachedQuery(Generic[T]):
    """Runs a fast query for each request. A slow one is refreshed in the background."""

    def __init__(self, read: Callable[[], Awaitable[T]]) -> None:
        self._read = read
        self._last: CachedResult[T] | None = None
        self._task: asyncio.Task[CachedResult[T]] | None = None

    async def latest(self) -> CachedResult[T]:
        last = self._last
        if last and last.cost_s < _FAST_QUERY_S:
            await asyncio.wait([self._begin()], timeout=_FAST_QUERY_S)
        elif last and last.age_s > _REST_FACTOR * last.cost_s:
            self._begin()
        return self._last or await self.renewed()

    async def renewed(self) -> CachedResult[T]:
        return await asyncio.shield(self._begin())

    def _begin(self) -> asyncio.Task[CachedResult[T]]:
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())
            # If no request is waiting, drop the error. The next request runs the query again.
            self._task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._task

    async def _run(self) -> CachedResult[T]:
        began = time.monotonic()
        try:
            value = await self._read()
        except Exception:
            self._last = None  # old figures must not hide an outage
            raise
        self._last = CachedResult(value, began, time.monotonic() - began)
        return self._last
