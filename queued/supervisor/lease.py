"""The daemon's right to run jobs: its heartbeat, and what it does when that goes unanswered.

The heartbeat's connection also listens for wake-ups, and so notices at once when the server goes.
"""

from __future__ import annotations

import asyncio
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TypeVar

import psycopg

from queued.config.locate import Database
from queued.errors import ConfigError, DatabaseUnavailable, QueuedError, SchemaError
from queued.logs import log
from queued.store.admin import migrate
from queued.store.driver.statement import Operation
from queued.store.queue import leases
from queued.store.queue.leases import Presence
from queued.supervisor.alarm import Alarm
from queued.supervisor.children import Children
from queued.supervisor.link import Link
from queued.system.warden import boot_clock

T = TypeVar("T")
_RECONNECT_GAP_S = 0.25


@dataclass(frozen=True)
class Listeners:
    on_wake: Callable[[str], None]  # gets a handler's name, or "" for all
    on_lapse: Callable[[str], None]  # every job must stop now, for this reason
    on_restored: Callable[[], None]


class Lease:
    def __init__(
        self, database: Database, presence: Presence, children: Children, listeners: Listeners
    ) -> None:
        self._database = database
        self._children = children
        self._listeners = listeners
        self._presence = presence
        self._stored_presence: Presence | None = None
        self.daemon_id = secrets.randbits(62)
        self.up = asyncio.Event()
        self.problem: QueuedError | None = None
        self.tried = asyncio.Event()
        self._alarm = Alarm()
        self._own = Link(database, self.up, self._alarm.ring)
        self._links: list[Link] = []
        self._listening: object = None
        self._schema_checked = False
        self._deadline: float | None = None  # on the boot clock
        self._reconnected_at: float | None = None
        self._clock = (datetime.now(UTC), time.monotonic())
        self._last_gap_s = 0.0  # between the last two heartbeats that were answered

    def link(self) -> Link:
        self._links.append(Link(self._database, self.up, self._alarm.ring))
        return self._links[-1]

    def describe(self, presence: Presence) -> None:
        self._presence = presence
        self._alarm.ring()

    def database_time(self) -> datetime:
        """Never ahead of the server's clock, whatever this host's says."""
        then, at = self._clock
        return then + timedelta(seconds=time.monotonic() - at)

    @property
    def connected_s(self) -> float | None:
        """For how long since the last long outage, or None if there has been none."""
        return None if self._reconnected_at is None else time.monotonic() - self._reconnected_at

    def holds(self) -> bool:
        """The warden acts at the same deadline, even if this process is frozen."""
        if self._deadline is not None and boot_clock() >= self._deadline:
            self._lapse("its daemon was cut off from the database, or frozen, for too long")
        return self._deadline is not None

    def _lapse(self, reason: str) -> None:
        self._deadline = None
        log.error("daemon.lease_lost", error=reason)
        self._listeners.on_lapse(reason)

    async def run(self) -> None:
        """Ends only for a bad DSN or schema at the first contact, which waiting would not mend."""
        while True:
            try:
                await self._beat()
            except QueuedError as error:
                if isinstance(error, ConfigError | SchemaError) and not self._schema_checked:
                    raise
                self._lost(error)
                self.tried.set()
                await asyncio.sleep(_RECONNECT_GAP_S)
            else:
                self._found()
                self.tried.set()
                await self._listen(min(self._stale_after_s / 10, 6))

    @property
    def _stale_after_s(self) -> float:
        return self._presence.stale_after.total_seconds()

    async def _perform(self, operation: Operation[T], timeout_s: float | None = None) -> T:
        timeout_s = timeout_s or min(max(self._stale_after_s / 5, 1), 10)
        task = asyncio.ensure_future(self._own.perform(operation))
        try:
            if (await asyncio.wait([task], timeout=timeout_s))[0]:
                return task.result()
            raise DatabaseUnavailable(f"PostgreSQL did not answer within {timeout_s:g} s.")
        finally:
            if not task.done():
                self._own.cut()
                # It fails by itself now, unless it is connecting. Cancelled in mid-statement,
                # psycopg would spend five seconds more on telling the silent server.
                await asyncio.wait([task], timeout=0.1)
                task.cancel()
                await asyncio.gather(task, return_exceptions=True)

    async def _beat(self) -> None:
        if not self._schema_checked:
            schema = self._database.schema
            if await self._perform(migrate.version(schema), 10):
                await self._perform(migrate.check(schema), 10)
            else:
                await self._perform(migrate.migrate(schema), 120)
            self._schema_checked = True
        if self._own.connection is None or self._listening is not self._own.connection:
            await self._perform(leases.listen())
            assert self._own.connection
            self._own.connection.add_notify_handler(lambda n: self._hear(n.pid, n.payload))
            self._listening = self._own.connection
        while not await self._renew():
            if self._deadline is not None:
                self._lapse("other daemons gave its daemon up for dead")
            self.daemon_id = secrets.randbits(62)
            self._stored_presence = None

    async def _renew(self) -> bool:
        presence = self._presence
        if self._stored_presence is None:
            await self._perform(leases.register(self.daemon_id, presence))
        changed = None if presence is self._stored_presence else presence
        # Counted from the sending, and short of stale_after by time enough to kill the jobs.
        stale_after_s = presence.stale_after.total_seconds()
        deadline = boot_clock() + stale_after_s - min(stale_after_s / 10, 5)
        if self._deadline is not None and deadline < self._deadline:
            self._set_deadline(deadline)  # a shorter stale_after counts even if no reply comes
        now = await self._perform(leases.renew(self.daemon_id, changed))
        if now is None:
            return False
        resumed = not self.holds()
        self._stored_presence = presence
        self._last_gap_s = time.monotonic() - self._clock[1]
        self._clock = (now, time.monotonic())
        self._set_deadline(deadline)
        if resumed and self.up.is_set():  # after a freeze, others' silence proves nothing either
            self._reconnected_at = time.monotonic()
            self._listeners.on_restored()
        return True

    def _set_deadline(self, deadline: float) -> None:
        self._deadline = deadline
        self._children.extend_lease(deadline)

    def _lost(self, error: QueuedError) -> None:
        if self.problem is None or str(error) != str(self.problem):
            log.error("database.lost", error=str(error))
        self.problem = error
        self.up.clear()
        self._own.close()
        for link in self._links:
            link.cut()

    def _found(self) -> None:
        if self.problem:
            log.info("database.restored")
            self.problem = None
            # A short outage silences nobody, and a run of them must not put off recovery for ever.
            if self._last_gap_s > self._stale_after_s / 2:
                self._reconnected_at = time.monotonic()
        if not self.up.is_set():
            self.up.set()
            self._listeners.on_restored()

    def _hear(self, sender_pid: int, name: str) -> None:
        """What our own statements announce, we have acted on already."""
        if not any(link.is_backend(sender_pid) for link in self._links):
            self._listeners.on_wake(name)

    async def _listen(self, seconds: float) -> None:
        """psycopg's own `notifies()` would wake ten times a second."""
        assert self._own.connection
        pgconn, loop = self._own.connection.pgconn, asyncio.get_running_loop()
        fd = pgconn.socket

        def read() -> None:
            try:
                pgconn.consume_input()
            except psycopg.OperationalError:
                loop.remove_reader(fd)
                self._alarm.ring()
            while notification := pgconn.notifies():
                self._hear(notification.be_pid, notification.extra.decode())

        loop.add_reader(fd, read)
        try:
            await self._alarm.sleep(seconds)
        finally:
            loop.remove_reader(fd)
        if self._own.connection.closed:
            self._lost(DatabaseUnavailable("PostgreSQL closed the connection."))

    def close(self) -> None:
        for link in (self._own, *self._links):
            link.cut()
