"""The supervisor's connections. Each task has its own, so that none waits for another."""

from __future__ import annotations

import asyncio
import os
import socket
import time
from contextlib import suppress
from typing import TypeVar

from queued.config.locate import Database
from queued.errors import DatabaseUnavailable, QueuedError
from queued.logs import log
from queued.store.admin import integrity
from queued.store.driver.connection import AsyncConnection
from queued.store.driver.logins import LoginBackoff
from queued.store.driver.session import drive_async
from queued.store.driver.statement import Operation, Rows, Statement
from queued.store.queue import leases
from queued.system.inbox import Wakeup

T = TypeVar("T")
_MAX_BACKOFF_S = 5
_FAILURES_FORGOTTEN_AFTER_S = 1


class DatabaseStatus:
    """What the heartbeat has found. Only the Lease changes it; others may wake `recheck`."""

    def __init__(self) -> None:
        self.up = asyncio.Event()
        self.schema_identity: int | None = None
        self.recheck = Wakeup()
        self.logins = LoginBackoff()


class SupervisorConnection:
    def __init__(self, database: Database, status: DatabaseStatus) -> None:
        self._database = database
        self._status = status
        self.raw: AsyncConnection | None = None
        self._lock = asyncio.Lock()
        self._failures = 0
        self._retried_at = 0.0

    @property
    def is_up(self) -> bool:
        return self._status.up.is_set()

    @property
    def is_open(self) -> bool:
        return self.raw is not None and not self.raw.closed

    def has_backend(self, pid: int) -> bool:
        return self.raw is not None and self.is_open and self.raw.pgconn.backend_pid == pid

    async def available(self) -> None:
        await self._status.up.wait()

    async def open(self) -> AsyncConnection:
        if not self.raw or self.raw.closed:
            self.close()
            with self._status.logins.attempt():
                raw = self.raw = await AsyncConnection.open(self._database)
            # Behind a pooler any connection may get notifications, and psycopg keeps unread ones.
            raw.add_notify_handler(lambda _: None)
            await drive_async(leases.prepare_session(is_direct=raw.is_direct), raw.run)
        return self.raw

    async def perform(self, operation: Operation[T]) -> T:
        """Each statement fails if the schema is not the one that the heartbeat has checked."""
        async with self._lock:
            raw = await self.open()

            async def run(statement: Statement) -> Rows:
                identity = self._status.schema_identity
                return await raw.run(
                    integrity.guarded(statement, identity) if identity else statement
                )

            return await drive_async(operation, run)

    async def back_off(self, error: QueuedError, doing: str) -> None:
        self._status.recheck.wake()
        is_repeated = time.monotonic() - self._retried_at < _FAILURES_FORGOTTEN_AFTER_S
        self._failures = self._failures + 1 if is_repeated else 1
        # One lost connection is simply made again. An outage is the heartbeat's to report.
        if self.is_up and (self._failures > 2 or not isinstance(error, DatabaseUnavailable)):
            log.error("database.error", doing=doing, error=str(error))
        await asyncio.sleep(min(0.02 * 2 ** min(self._failures, 8), _MAX_BACKOFF_S))
        self._retried_at = time.monotonic()

    def abort(self) -> None:
        """Makes a statement that is waiting for its answer fail now."""
        if self.raw and self.is_open:
            with suppress(OSError), socket.socket(fileno=os.dup(self.raw.fileno())) as copy:
                copy.shutdown(socket.SHUT_RDWR)
        if not self._lock.locked():
            self.close()

    def close(self) -> None:
        if self.raw:
            self.raw.pgconn.finish()
            self.raw = None
