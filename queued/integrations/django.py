"""Closes broken and expired database connections around a job, as Django does around a request.

It also rolls back the transactions that a job has left open, in any of its threads.
"""

from __future__ import annotations

import threading
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import connections, reset_queries
from django.db.backends.signals import connection_created

from queued import integrations
from queued.integrations import Attempt, logging_errors
from queued.integrations.threads import is_at_work
from queued.integrations.transactions import Transactions, is_write
from queued.model.calling_job import RunningStep

LIBRARY = "Django"
_threads: WeakKeyDictionary[Any, threading.Thread] = WeakKeyDictionary()  # by connection


def is_set_up() -> bool:
    return bool(settings.configured)


def middleware(attempt: Attempt) -> Any:
    return _around_async_job(attempt) if attempt.is_async else _around_sync_job(attempt)


def begin_step(step: RunningStep) -> None:
    """Django sends each write at once, so there is nothing to note."""


def has_open_writes(step: RunningStep) -> bool:
    return _transactions.has_writes_of(step)


@contextmanager
def _around_sync_job(attempt: Attempt) -> Iterator[None]:
    _roll_back(_transactions.due_before(attempt))
    _close_stale_in_idle_threads(probe=True)
    with fresh_connections():
        try:
            yield
        finally:
            _roll_back(_transactions.due_after(attempt))
            _close_stale_in_idle_threads(probe=False)


@asynccontextmanager
async def _around_async_job(attempt: Attempt) -> AsyncIterator[None]:
    if due := _transactions.due_before(attempt):
        await sync_to_async(_roll_back)(due)
    async with _shared.around_job():
        try:
            yield
        finally:
            if due := _transactions.due_after(attempt):
                await sync_to_async(_roll_back)(due)
    _transactions.check_writes_kept(attempt)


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
        if each not in kept:
            _close_if_stale(each, probe=probe, expire=expire)
    if not probe:
        reset_queries()


def _close_stale_in_idle_threads(*, probe: bool) -> None:
    """The threads of a module-level pool keep their connections from job to job."""
    for reference in _threads.keyrefs():
        if (each := reference()) is not None and not each.in_atomic_block:
            thread = _threads[each]
            if thread is not threading.current_thread() and not is_at_work(thread):
                with _borrowed(each):
                    _close_if_stale(each, probe=probe, expire=True)


def _close_if_stale(connection: Any, *, probe: bool, expire: bool) -> None:
    with logging_errors("check a Django database connection"):
        if expire:
            connection.close_if_unusable_or_obsolete()
        # A connection can break while the worker is idle. Unchecked, it would fail the job.
        if probe and connection.connection is not None and not connection.is_usable():
            connection.close()


@contextmanager
def _borrowed(connection: Any) -> Iterator[None]:
    """Django otherwise lets only a connection's own thread use it."""
    connection.inc_thread_sharing()
    try:
        yield
    finally:
        connection.dec_thread_sharing()


def _roll_back(due: Iterable[Any]) -> None:
    """Closing ends the transaction, and Django resets its own state when it connects again."""
    for each in due:
        with logging_errors("roll back a Django transaction"), _borrowed(each):
            each.in_atomic_block = False  # Nothing is left to exit the block.
            each.close()


def _has_transaction(connection: Any) -> bool:
    """Asks the driver if it can tell, because Django does not know of a `BEGIN` in raw SQL."""
    if (driver := connection.connection) is None or connection.closed_in_transaction:
        return False
    if connection.vendor == "postgresql":
        return not driver.closed and bool(driver.info.transaction_status)
    return bool(getattr(driver, "in_transaction", not connection.autocommit))


def _on_statement(execute: Any, sql: object, params: object, many: bool, context: Any) -> Any:
    connection = context["connection"]
    if not _has_transaction(connection):
        _transactions.note_begin(connection)
    _transactions.note_use(connection, writes := is_write(sql))
    if writes:
        _transactions.note_step_write(connection)
    return execute(sql, params, many, context)


def _on_connect(connection: Any, **_: object) -> None:
    _threads[connection] = threading.current_thread()
    if _on_statement not in connection.execute_wrappers:
        connection.execute_wrappers.insert(0, _on_statement)  # Django removes others from the end.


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
_transactions = Transactions(LIBRARY, _has_transaction)
if integrations.in_worker:  # Django's test cases look after a test's connections.
    connection_created.connect(_on_connect)
