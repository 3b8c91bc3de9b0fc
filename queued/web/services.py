"""What all requests share."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, TypeVar

from fastapi import Depends, Request

from queued.client import AsyncClient
from queued.config.locate import Database
from queued.errors import QueuedError
from queued.logs import log
from queued.store.admin.tokens import Token
from queued.store.driver.statement import Operation
from queued.store.queue.selection import Selection
from queued.store.reports import failures, groups, status, tenants, trends
from queued.web.cached_query import CachedQuery
from queued.web.limits import PollLimit
from queued.web.streams import Streams

T = TypeVar("T")

CONNECTIONS = 5
FAILURE_GROUPS = 200
_MIN_SAMPLE_GAP_S, _MAX_SAMPLE_GAP_S = 5, 20


@dataclass(frozen=True)
class ServerOptions:
    poll_rate: int = 20
    public_metrics: bool = False


class Services:
    def __init__(self, database: Database, settings: ServerOptions) -> None:
        self.settings = settings
        self.client = AsyncClient(database.dsn, schema=database.schema, max_connections=CONNECTIONS)
        self.polls = PollLimit(settings.poll_rate)
        self.streams = Streams(self.client.session)
        self.status = CachedQuery(lambda: self.perform(status.status()))
        self.failures = lru_cache(maxsize=100)(self._failures)
        self.tenants = CachedQuery(lambda: self.perform(tenants.by_tenant(None)))
        self.group_counts = lru_cache(maxsize=100)(self._group_counts)
        self.large_group_counts = lru_cache(maxsize=200)(self._large_group_counts)
        self._large_group_turn = asyncio.Lock()
        self._backlog_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._tasks: list[asyncio.Task[None]] = []

    async def perform(self, operation: Operation[T]) -> T:
        return await self.client.session.perform(operation)

    def _failures(self, name: str | None) -> CachedQuery[list[failures.FailureGroup]]:
        selection = Selection(name=name, retried=False)
        return CachedQuery(lambda: self.perform(failures.by_error(selection, FAILURE_GROUPS)))

    def _group_counts(
        self, key: str, owner: str | None, is_owners_own: bool | None
    ) -> CachedQuery[dict[str, int]]:
        return CachedQuery(
            lambda: self.perform(groups.counts(key, owner, is_owners_own=is_owners_own))
        )

    def _large_group_counts(self, key: str) -> CachedQuery[dict[str, int]]:
        """A list may ask for fifty at once, so they take turns on one connection."""

        async def count() -> dict[str, int]:
            async with self._large_group_turn:
                return await self.perform(groups.counts(key, None, is_owners_own=None))

        return CachedQuery(count)

    def backlog_turn(self, token: Token) -> AbstractAsyncContextManager[object]:
        """PostgreSQL checks an owner's max_pending for one request at a time. The others wait
        here, so that they do not take the connections that other owners need."""
        return nullcontext() if token.max_pending is None else self._backlog_locks[token.name]

    def start(self) -> None:
        self._tasks = [asyncio.create_task(each) for each in (self.streams.run(), self._sample())]

    def stop(self) -> None:
        self.streams.close()
        for task in self._tasks:
            task.cancel()

    async def _sample(self) -> None:
        """Feeds the backlog's chart, and keeps the cached queries recent while nobody asks."""
        failing = False
        while True:
            began = time.monotonic()
            try:
                handlers = (await self.status.renewed()).value.handlers
                await self.failures(None).renewed()
                due = {each.name: each.backlog.due for each in handlers if each.backlog.due}
                await self.perform(trends.record_backlog(due))
                await self.tenants.renewed()
            except QueuedError as error:
                if not failing:
                    log.warning("database.lost", error=str(error))
                failing = True
            else:
                if failing:
                    log.info("database.restored")
                failing = False
            # Frequent samples catch short peaks, but should take at most 1% of the time.
            gap_s = max(_MIN_SAMPLE_GAP_S, 100 * (time.monotonic() - began))
            await asyncio.sleep(2 if failing else min(gap_s, _MAX_SAMPLE_GAP_S))


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


Shared = Annotated[Services, Depends(_services)]
