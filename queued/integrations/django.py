"""Closes broken and expired database connections around a job, as Django does around a request."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import connections, reset_queries

from queued.integrations import Attempt, logging_errors


def is_set_up() -> bool:
    return bool(settings.configured)


def middleware(attempt: Attempt) -> Any:
    return _shared.around_job() if attempt.is_async else fresh_connections()


@contextmanager
def fresh_connections() -> Iterator[None]:
    """A context manager and decorator for sync code that uses the ORM."""
    # A transaction that is already open belongs to a test, and must stay open after the job.
    kept = _in_transaction()
    _close_stale(kept, probe=True)
    try:
        yield
    finally:
        _close_stale(kept, probe=False)


def _in_transaction() -> list[Any]:
    return [each for each in connections.all(initialized_only=True) if each.in_atomic_block]


def _close_stale(kept: list[Any], *, probe: bool, expire: bool = True) -> None:
    for each in connections.all(initialized_only=True):
        if each in kept:
            continue
        with logging_errors("check a Django database connection"):
            if expire:
                each.close_if_unusable_or_obsolete()
            # A connection can break while the worker is idle. Unchecked, it would fail the job.
            if probe and each.connection is not None and not each.is_usable():
                each.close()
    if not probe:
        reset_queries()


class _SharedConnections:
    """The connections of the one thread in which Django runs the queries of all async jobs.

    While other jobs run, only a broken connection is closed, because they may have cursors open.
    A job then waits for that thread only if a connection has had an error.
    """

    def __init__(self) -> None:
        self._running = 0
        self._connections: list[Any] = []

    @asynccontextmanager
    async def around_job(self) -> AsyncIterator[None]:
        self._running += 1
        try:
            if self._running == 1 or any(each.errors_occurred for each in self._connections):
                await sync_to_async(self._check)(probe=True)
            yield
            if self._running == 1:
                await sync_to_async(self._check)(probe=False)
        finally:
            self._running -= 1

    def _check(self, probe: bool) -> None:
        self._connections = connections.all()
        _close_stale(_in_transaction(), probe=probe, expire=self._running == 1)
        for each in self._connections if probe else ():
            each.errors_occurred = each.errors_occurred and each.in_atomic_block


_shared = _SharedConnections()
