"""The daemon's right to run jobs: its heartbeat, and what it does when that goes unanswered.

The heartbeat's connection also listens for notifications, and so notices at once if it is closed.
"""

from __future__ import annotations

import asyncio
import secrets
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import TypeVar

import psycopg

from queued.config.locate import Database
from queued.errors import ConfigError, DatabaseUnavailable, QueuedError, SchemaError
from queued.logs import log
from queued.store.admin import integrity, migrate
from queued.store.driver.statement import Operation
from queued.store.queue import leases
from queued.store.queue.leases import DaemonInfo
from queued.supervisor.cluster.connection import DatabaseStatus, SupervisorConnection
from queued.supervisor.events import Event, LeaseLost
from queued.supervisor.polling import DatabaseRestored, Notified, PassEvent
from queued.system.inbox import Inbox
from queued.system.warden import boot_clock

T = TypeVar("T")
_RECONNECT_INTERVAL_S = 0.25


class Lease:
    def __init__(
        self,
        database: Database,
        daemon_info: DaemonInfo,
        tell_warden: Callable[[float], None],
        inbox: Inbox[Event],
        claim_inbox: Inbox[PassEvent],
    ) -> None:
        self._database = database
        self._daemon_info = daemon_info
        self._tell_warden = tell_warden
        self._inbox = inbox
        self._claim_inbox = claim_inbox
        self._status = DatabaseStatus()
        self._connection = SupervisorConnection(database, self._status)
        self._other_connections: list[SupervisorConnection] = []
        self._listening_on: object = None
        self._stored_daemon_info: DaemonInfo | None = None
        self._has_seen_the_schema = False
        self._deadline: float | None = None  # on the boot clock
        self._reconnected_at: float | None = None
        self._clock = (datetime.now(UTC), time.monotonic())
        self._last_gap_s = 0.0  # between the last two heartbeats that were answered
        self.daemon_id = secrets.randbits(62)
        self.term = 0  # It rises each time that the lease is lost.
        self.epoch = 0  # The database refuses a claim of an earlier epoch.
        self.in_doubt = False  # A claim may have been committed without our hearing of it.
        self.problem: QueuedError | None = None
        self.tried = asyncio.Event()  # The first heartbeat has succeeded or failed.

    def new_connection(self) -> SupervisorConnection:
        self._other_connections.append(SupervisorConnection(self._database, self._status))
        return self._other_connections[-1]

    def publish(self, daemon_info: DaemonInfo) -> None:
        """If it has changed, a heartbeat stores it at once."""
        if daemon_info != self._daemon_info:
            self._daemon_info = daemon_info
            self._status.recheck.wake()

    def begin_epoch(self) -> int:
        self.epoch += 1
        return self.epoch

    def database_time(self) -> datetime:
        """It is never ahead of the server's clock, whatever this host's says."""
        then, at = self._clock
        return then + timedelta(seconds=time.monotonic() - at)

    @property
    def connected_s(self) -> float | None:
        """The time since the last long outage, or None if there has been none."""
        return None if self._reconnected_at is None else time.monotonic() - self._reconnected_at

    def is_held(self) -> bool:
        """The warden acts at the same deadline, even if this process is frozen."""
        if self._deadline is not None and boot_clock() >= self._deadline:
            self._lose("its daemon was cut off from the database, or frozen, for too long")
        return self._deadline is not None

    def _lose(self, reason: str) -> None:
        if self._deadline is not None:
            self._deadline = None
            self.term += 1
            log.error("daemon.lease_lost", error=reason)
            self._inbox.put_first(LeaseLost(reason))

    async def run(self) -> None:
        """Raises only for a bad DSN or schema at the first contact, which waiting cannot mend."""
        while True:
            try:
                await self._beat()
            except QueuedError as error:
                if isinstance(error, ConfigError | SchemaError) and not self._has_seen_the_schema:
                    raise
                self._on_failure(error)
                await asyncio.sleep(_RECONNECT_INTERVAL_S)
            else:
                self._on_success()
                await self._listen(leases.heartbeat_interval_s(self._daemon_info.stale_after))

    @property
    def _stale_after_s(self) -> float:
        return self._daemon_info.stale_after.total_seconds()

    async def _perform(self, operation: Operation[T], timeout_s: float | None = None) -> T:
        timeout_s = timeout_s or min(max(self._stale_after_s / 5, 1), 10)
        if not self._connection.is_open:  # Connecting may have to pass over hosts that stay silent.
            timeout_s += min(self._stale_after_s / 5, 1) * self._database.dsn.count(",")
        task = asyncio.ensure_future(self._connection.perform(operation))
        try:
            if (await asyncio.wait([task], timeout=timeout_s))[0]:
                return task.result()
            raise DatabaseUnavailable(f"PostgreSQL did not answer within {timeout_s:g} s.")
        finally:
            if not task.done():
                self._connection.abort()
                # It now fails by itself, unless it is connecting. If it were cancelled during a
                # statement, psycopg would spend five seconds on telling the silent server.
                await asyncio.wait([task], timeout=0.1)
                task.cancel()
                await asyncio.gather(task, return_exceptions=True)

    async def _beat(self) -> None:
        if self._status.schema_identity is None:
            await self._check_schema()
        if not self._connection.raw or self._listening_on is not self._connection.raw:
            await self._perform(leases.listen())
            assert self._connection.raw
            self._connection.raw.add_notify_handler(
                lambda n: self._on_notification(n.pid, n.payload)
            )
            self._listening_on = self._connection.raw
        try:
            while not await self._renew():
                self._lose("other daemons gave its daemon up for dead")
                self.daemon_id = secrets.randbits(62)
                self._stored_daemon_info = None
        except SchemaError:
            self._lose("the queue's schema was dropped or replaced, as by a restore")
            self._status.schema_identity = None
            raise

    async def _check_schema(self) -> None:
        schema = self._database.schema
        version = await self._perform(migrate.version(schema), 10)
        if version or self._has_seen_the_schema:
            await self._perform(migrate.check(schema), 10)
        else:
            await self._perform(migrate.migrate(schema), 120)
        self._has_seen_the_schema = True
        identity = await self._perform(integrity.identity())
        if damage := await self._perform(integrity.damage(), 10):
            raise SchemaError(
                f"The queue's schema is incomplete ({damage[0]}). If it is not being restored, "
                "run `queued doctor`."
            )
        self._status.schema_identity = identity

    async def _renew(self) -> bool:
        daemon_info = self._daemon_info
        if self._stored_daemon_info is None:
            await self._perform(leases.register(self.daemon_id, daemon_info, migrate.LATEST))
        changed = None if daemon_info is self._stored_daemon_info else daemon_info
        # It counts from the sending, and is short of stale_after by time enough to kill the jobs.
        stale_after_s = daemon_info.stale_after.total_seconds()
        deadline = boot_clock() + stale_after_s - min(stale_after_s / 10, 5)
        if self._deadline is not None and deadline < self._deadline:
            self._set_deadline(deadline)  # A shorter stale_after counts even if no reply comes.
        now = await self._perform(leases.renew(self.daemon_id, changed))
        if now is None:
            return False
        resumed = not self.is_held()
        self._stored_daemon_info = daemon_info
        self._last_gap_s = time.monotonic() - self._clock[1]
        self._clock = (now, time.monotonic())
        self._set_deadline(deadline)
        # What froze this daemon may have frozen the others too.
        if resumed and self._connection.is_up:
            self._reconnected_at = time.monotonic()
            self._on_restored()
        return True

    def _set_deadline(self, deadline: float) -> None:
        self._deadline = deadline
        self._tell_warden(deadline)

    def _on_failure(self, error: QueuedError) -> None:
        if self.problem is None or str(error) != str(self.problem):
            log.error("database.lost", error=str(error))
        self.problem = error
        self._status.up.clear()
        self.close()
        self.tried.set()

    def _on_success(self) -> None:
        if self.problem:
            log.info("database.restored")
            self.problem = None
            # Only a long outage delays recovery, or many short ones would delay it for ever.
            if self._last_gap_s > self._stale_after_s / 2:
                self._reconnected_at = time.monotonic()
        if not self._connection.is_up:
            self._status.up.set()
            self._on_restored()
        self.tried.set()

    def _on_restored(self) -> None:
        # After a failover, the database may still show jobs as ours whose outcomes we had stored.
        self.in_doubt = True
        self._claim_inbox.put(DatabaseRestored())

    def _on_notification(self, sender_pid: int, handler: str) -> None:
        """We have already acted on what our own statements announce."""
        if not any(connection.has_backend(sender_pid) for connection in self._other_connections):
            self._claim_inbox.put(Notified(handler))

    async def _listen(self, seconds: float) -> None:
        """psycopg's own `notifies()` would wake ten times a second."""
        assert self._connection.raw
        pgconn, loop = self._connection.raw.pgconn, asyncio.get_running_loop()
        fd = pgconn.socket

        def read() -> None:
            try:
                pgconn.consume_input()
            except psycopg.OperationalError:
                loop.remove_reader(fd)
                self._status.recheck.wake()
            while notification := pgconn.notifies():
                self._on_notification(notification.be_pid, notification.extra.decode())

        loop.add_reader(fd, read)
        try:
            await self._status.recheck.sleep(seconds)
        finally:
            loop.remove_reader(fd)
        if not self._connection.is_open:
            self._on_failure(DatabaseUnavailable("PostgreSQL closed the connection."))

    def close(self) -> None:
        for connection in (self._connection, *self._other_connections):
            connection.abort()
