"""One of the supervisor's connections. Each task has its own, so none waits for another."""

from __future__ import annotations

import asyncio
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from queued.config.locate import Database
from queued.errors import DatabaseUnavailable, QueuedError
from queued.logs import log
from queued.store.driver.connection import AsyncConnection
from queued.store.driver.session import drive_async
from queued.store.driver.statement import Operation
from queued.store.queue import leases

T = TypeVar("T")


class Link:
    def __init__(self, database: Database, up: asyncio.Event, on_doubt: Callable[[], None]) -> None:
        """Only the heartbeat says whether the database is `up`; a failure asks it to look."""
        self._database = database
        self._up = up
        self._on_doubt = on_doubt
        self.connection: AsyncConnection | None = None
        self._turn = asyncio.Lock()
        self._failures = 0
        self._on_trial_until = 0.0

    def is_backend(self, pid: int) -> bool:
        connection = self.connection
        return bool(connection and not connection.closed and connection.pgconn.backend_pid == pid)

    async def available(self) -> None:
        await self._up.wait()

    async def perform(self, operation: Operation[T], *, fresh: bool = False) -> T:
        """`fresh` is for a write that must not be sent down a connection known to be dead."""
        async with self._turn:
            if self.connection and (
                self.connection.closed or (fresh and not self.connection.reusable())
            ):
                self.close()
            if not self.connection:
                self.connection = await AsyncConnection.open(self._database)
                # Behind a pooler any connection may get wake-ups, and psycopg keeps unheard ones.
                self.connection.add_notify_handler(lambda _: None)
                await drive_async(leases.prepare_session(), self.connection.run)
                if self.connection.is_direct:
                    await drive_async(leases.guard_session(), self.connection.run)
            result = await drive_async(operation, self.connection.run)
        if time.monotonic() > self._on_trial_until:
            self._failures = 0
        return result

    async def rest_after(self, error: QueuedError, doing: str) -> None:
        self._on_doubt()
        self._failures += 1
        # One lost connection is the heartbeat's to report, and is simply made again.
        if self._up.is_set() and (self._failures > 2 or not isinstance(error, DatabaseUnavailable)):
            log.error("database.error", doing=doing, error=str(error))
        await asyncio.sleep(min(0.02 * 2 ** min(self._failures, 8), 5))
        if not isinstance(error, DatabaseUnavailable):  # statements before it may succeed each time
            self._on_trial_until = time.monotonic() + 1

    def cut(self) -> None:
        """Makes a statement that is waiting for its answer fail now."""
        if self.connection and not self.connection.closed:
            with suppress(OSError), socket.socket(fileno=os.dup(self.connection.fileno())) as copy:
                copy.shutdown(socket.SHUT_RDWR)
        if not self._turn.locked():
            self.close()

    def close(self) -> None:
        if self.connection:
            self.connection.pgconn.finish()
            self.connection = None
