"""Sessions run operations, blocking or async, over a small pool of connections.

psycopg-pool is not used: it hides why a connection failed behind its own timeout, and its threads
do not survive a fork.
"""

from __future__ import annotations

import asyncio
import os
import time
import weakref
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Generic, TypeVar

from queued.config.locate import Database
from queued.errors import DatabaseUnavailable, QueuedError
from queued.store.driver import adapters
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
    def __init__(self, database: Database, size: int = 10) -> None:
        self.database = database
        self._size = size
        self._same_database = adapters.SameDatabase(database)
        self._idle: list[C] = []
        self._logins = LoginBackoff()
        self._pid = os.getpid()
        self._reset()
        weakref.finalize(self, _close_all, self._idle, self._pid)

    def _reset(self) -> None:
        # A queue of tokens, since threading.Semaphore takes many times as long.
        self._thread_turns: SimpleQueue[None] = SimpleQueue()
        for _ in range(self._size):
            self._thread_turns.put(None)
        self._task_turns: weakref.WeakKeyDictionary[object, asyncio.Semaphore] = (
            weakref.WeakKeyDictionary()
        )

    def _notice_fork(self) -> None:
        if self._pid != os.getpid():
            _inherited.extend(self._idle)
            self._idle.clear()
            self._reset()
            self._pid = os.getpid()

    def _take(self) -> C | None:
        try:
            while not (connection := self._idle.pop()).reusable():
                connection.pgconn.finish()
        except IndexError:
            return None
        return connection

    def _give_back(self, connection: C) -> None:
        if connection.pgconn.transaction_status == 0:
            self._idle.append(connection)
        else:
            connection.pgconn.finish()

    def close(self) -> None:
        self._notice_fork()
        _close_all(self._idle, self._pid)


# A child that closed these would end its parent's sessions, so it keeps them and never uses them.
_inherited: list[Connection | AsyncConnection] = []


def _close_all(idle: list[C], owner_pid: int) -> None:
    with suppress(IndexError):  # another thread may take the last
        while owner_pid == os.getpid():
            idle.pop().pgconn.finish()


class Session(_Pool[Connection]):
    """Runs operations for blocking callers. Threads may share it."""

    def perform(self, operation: Operation[T]) -> T:
        return drive(operation, self._run)

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        """Lends one connection for several statements. An open transaction is rolled back."""
        connection = self._borrow()
        try:
            yield connection
        finally:
            self._return(connection)

    def _borrow(self) -> Connection:
        self._notice_fork()
        self._thread_turns.get()
        try:
            if (connection := self._take()) is None:
                with self._logins.attempt():
                    connection = Connection.open(self.database)
        except BaseException:
            self._thread_turns.put(None)
            raise
        return connection

    def _return(self, connection: Connection) -> None:
        self._give_back(connection)
        self._thread_turns.put(None)

    def _run(self, statement: Statement) -> Rows:
        if statement.connection is None:
            return self._send(statement)
        return drive(self._same_database.guard(statement), self._send)

    def _send(self, statement: Statement) -> Rows:
        if statement.connection is not None:
            return adapters.run(statement, self.database)
        connection = self._borrow()
        try:
            return connection.run(statement)
        except DatabaseUnavailable:
            _close_all(self._idle, self._pid)  # they use the same server
            raise
        finally:
            self._return(connection)


class AsyncSession(_Pool[AsyncConnection]):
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
        self._notice_fork()
        loop = asyncio.get_running_loop()
        if (turns := self._task_turns.get(loop)) is None:
            turns = self._task_turns[loop] = asyncio.Semaphore(self._size)
        async with turns:
            if (connection := self._take()) is None:
                with self._logins.attempt():
                    connection = await AsyncConnection.open(self.database)
            try:
                return await connection.run(statement)
            except DatabaseUnavailable:
                _close_all(self._idle, self._pid)
                raise
            finally:
                self._give_back(connection)
