"""Sessions run operations, blocking or async, over a small pool of connections.

psycopg-pool is not used: it hides why a connection failed behind its own timeout, and its threads
do not survive a fork.
"""

from __future__ import annotations

import asyncio
import os
import queue
import time
import weakref
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar

from queued.config.locate import Database
from queued.errors import DatabaseUnavailable, QueuedError
from queued.store.driver import adapters, cooperative
from queued.store.driver.connection import AsyncConnection, Connection
from queued.store.driver.logins import LoginBackoff
from queued.store.driver.statement import Operation, Pause, Rows, Statement

T = TypeVar("T")
C = TypeVar("C", Connection, AsyncConnection)


def _sleep(seconds: float) -> Rows:
    time.sleep(seconds)
    return ()


def drive(operation: Operation[T], run: Callable[[Statement], Rows]) -> T:
    """Runs an operation to its end, passing each statement to `run`."""
    try:
        step = next(operation)
        while True:
            try:
                rows = _sleep(step.seconds) if isinstance(step, Pause) else run(step)
            except QueuedError as error:
                step = operation.throw(error)
            else:
                step = operation.send(rows)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]


async def drive_async(operation: Operation[T], run: Callable[[Statement], Awaitable[Rows]]) -> T:
    """As `drive`, with an async `run`."""
    try:
        step = next(operation)
        while True:
            try:
                rows = await (
                    asyncio.sleep(step.seconds, ()) if isinstance(step, Pause) else run(step)
                )
            except QueuedError as error:
                step = operation.throw(error)
            else:
                step = operation.send(rows)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]


class _Pool(Generic[C]):
    """The idle connections of one process, and the turns to use one."""

    def __init__(self, size: int) -> None:
        self._pid = os.getpid()
        self._idle: list[C] = []
        # A queue of tokens, since threading.Semaphore takes many times as long.
        self.thread_turns: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(size):
            self.thread_turns.put(None)
        self.task_turns: weakref.WeakKeyDictionary[object, asyncio.Semaphore] = (
            weakref.WeakKeyDictionary()
        )
        weakref.finalize(self, _close_all, self._idle, self._pid)

    def is_usable(self) -> bool:
        """False after a fork, and once gevent has replaced the queue that would block it."""
        return self._pid == os.getpid() and type(self.thread_turns) is queue.SimpleQueue

    def take(self) -> C | None:
        try:
            while not (connection := self._idle.pop()).reusable():
                connection.pgconn.finish()
        except IndexError:
            return None
        return connection

    def give_back(self, connection: C) -> None:
        if connection.pgconn.transaction_status == 0:
            self._idle.append(connection)
        else:
            _close_all([connection], self._pid)

    def close(self) -> None:
        _close_all(self._idle, self._pid)


# A child that closed these would end its parent's sessions, so it keeps them and never uses them.
_inherited: list[Connection | AsyncConnection] = []


def _close_all(connections: list[C], owner_pid: int) -> None:
    with suppress(IndexError):  # another thread may take the last
        while True:
            if owner_pid == os.getpid():
                connections.pop().pgconn.finish()
            else:
                _inherited.append(connections.pop())


class _BaseSession(Generic[C]):
    def __init__(self, database: Database, size: int = 10) -> None:
        self.database = database
        self._size = size
        self._same_database = adapters.SameDatabase(database)
        self._logins = LoginBackoff()
        self._pool: _Pool[C] = _Pool(size)

    def _usable_pool(self) -> _Pool[C]:
        """A connection goes back to the pool that it came from, even if that has been replaced."""
        if not self._pool.is_usable():
            self._pool = _Pool(self._size)
        return self._pool

    def close(self) -> None:
        self._pool.close()


class Session(_BaseSession[Connection]):
    """Runs operations for blocking callers. Threads and greenlets may share it."""

    def perform(self, operation: Operation[T]) -> T:
        return drive(operation, self._run)

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        """Lends one connection for several statements. An open transaction is rolled back."""
        connection = self._borrow(pool := self._usable_pool())
        try:
            yield connection
        finally:
            self._return(pool, connection)

    def _borrow(self, pool: _Pool[Connection]) -> Connection:
        pool.thread_turns.get()
        try:
            if (connection := pool.take()) is None:
                with self._logins.attempt():
                    connection = cooperative.connection_type().open(self.database)
        except BaseException:
            pool.thread_turns.put(None)
            raise
        return connection

    def _return(self, pool: _Pool[Connection], connection: Connection) -> None:
        pool.give_back(connection)
        pool.thread_turns.put(None)

    def _run(self, statement: Statement) -> Rows:
        if statement.connection is None:
            return self._send(statement)
        return drive(self._same_database.guard(statement), self._send)

    def _send(self, statement: Statement) -> Rows:
        if statement.connection is not None:
            return adapters.run(statement, self.database)
        connection = self._borrow(pool := self._usable_pool())
        try:
            return connection.run(statement)
        except DatabaseUnavailable:
            pool.close()  # The idle connections use the same server.
            raise
        finally:
            self._return(pool, connection)


class AsyncSession(_BaseSession[AsyncConnection]):
    """Runs operations for async callers."""

    async def perform(self, operation: Operation[T]) -> T:
        return await drive_async(operation, self._run)

    async def _run(self, statement: Statement) -> Rows:
        if statement.connection is None:
            return await self._send(statement)
        return await drive_async(self._same_database.guard(statement), self._send)

    async def _send(self, statement: Statement) -> Rows:
        if statement.connection is not None:
            return await adapters.run_async(statement, self.database)
        pool = self._usable_pool()
        loop = asyncio.get_running_loop()
        if (turns := pool.task_turns.get(loop)) is None:
            turns = pool.task_turns[loop] = asyncio.Semaphore(self._size)
        async with turns:
            if (connection := pool.take()) is None:
                with self._logins.attempt():
                    connection = await AsyncConnection.open(self.database)
            try:
                return await connection.run(statement)
            except DatabaseUnavailable:
                pool.close()
                raise
            finally:
                pool.give_back(connection)
