"""Connections with deadlines, and the translation of psycopg's errors into queued's."""

from __future__ import annotations

import os
import time
from collections.abc import Generator
from typing import Any, TypeVar

import psycopg
from psycopg.waiting import Ready, Wait

from queued.config import private
from queued.config.locate import OLDEST_POSTGRESQL, Database
from queued.errors import (
    BacklogFull,
    CommitUnknown,
    DatabaseError,
    DatabaseUnavailable,
    InvalidValue,
    QueuedError,
    SchemaError,
)
from queued.store.driver import hosts, settings
from queued.store.driver.dsn import checked_dsn, parse
from queued.store.driver.logins import LoginRefused as LoginRefused
from queued.store.driver.logins import is_refused_login
from queued.store.driver.statement import Rows, Statement, in_schema
from queued.system.pipes import is_readable

T = TypeVar("T")

# libpq would take two hours to notice a dead peer, and minutes to give up connecting.
_DEFAULTS = {
    "connect_timeout": "5",
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
    "fallback_application_name": "queued",
}
# No such schema, table, column, function or type.
_MISSING = ("3F000", "42P01", "42703", "42883", "42704")
_READ_ONLY = "25006"
_MAX_READS_AT_ONCE = 64


class LockBusy(DatabaseError):
    """Another transaction holds a row. Nothing was stored, and asking again may work."""


class ConstraintViolated(InvalidValue):
    """The values are well formed, but conflict with what is stored."""


class _Silent(psycopg.OperationalError):
    pass


def named_database(database: Database) -> str | None:
    """The database's name, if the DSN gives one."""
    return parse(database.dsn).get("dbname")


def _options(database: Database) -> dict[str, Any]:
    options: dict[str, Any] = {**_DEFAULTS, **checked_dsn(database.dsn), "client_encoding": "UTF8"}
    if "," in options.get("host", ""):
        options.setdefault("target_session_attrs", "read-write")
    return {**options, "autocommit": True, "prepare_threshold": None}


def _is_single(statement: Statement) -> bool:
    """Only a single command can have binary results, which no output setting affects."""
    return bool(statement.params) or ";" not in statement.sql


def _until(deadline: float, socket: int, steps: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
    """Adds a deadline to a psycopg generator, which psycopg resumes several times a second."""
    try:
        waiting = next(steps)
        while True:
            ready = yield waiting
            if not ready and time.monotonic() > deadline:
                raise _Silent("no answer came in time")
            waiting = steps.send(ready)
            # libpq reads 16 KB at a time, and a turn of the event loop costs more than that.
            for _ in range(_MAX_READS_AT_ONCE):
                if waiting != Wait.R or not is_readable(socket):
                    break
                waiting = steps.send(Ready.R)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]


class _SharedConnection:
    """What the blocking and the async connection share."""

    pgconn: psycopg.pq.abc.PGconn
    database: Database
    deadline = float("inf")
    prepare_threshold: int | None
    is_direct = False

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        steps = _until(self.deadline, self.pgconn.socket, gen)
        return super().wait(steps, *args, **kwargs)  # type: ignore[misc]

    def _require_supported_server(self) -> None:
        found = self.pgconn.server_version // 10_000
        if 0 < found < OLDEST_POSTGRESQL:  # A pooler may report no version.
            self.pgconn.finish()
            raise SchemaError(
                f"The server runs PostgreSQL {found}, and queued needs {OLDEST_POSTGRESQL} or "
                "later. Upgrade it, or name a newer server in database.dsn or $QUEUED_DSN."
            )

    def _prepare_if_direct(self, setup: Rows) -> None:
        """Enables prepared statements unless there is a pooler."""
        self.is_direct = setup[0][0]
        if self.is_direct:
            self.prepare_threshold = 0  # Each statement still says whether it is to be prepared.

    def _begin(self, statement: Statement) -> Any:
        self.deadline = time.monotonic() + statement.timeout_s
        if statement.is_in_schema:
            return statement.sql
        return in_schema(statement.sql, self.database.schema)

    def _failed(self, error: psycopg.Error, statement: Statement) -> QueuedError:
        if _is_lost(error) or error.sqlstate == _READ_ONLY:
            self.pgconn.finish()
        return translate(error, self.database, repeatable=statement.repeatable)

    def reusable(self) -> bool:
        """An idle connection has something to read only if the server has hung up."""
        if self.pgconn.transaction_status != psycopg.pq.TransactionStatus.IDLE:
            return False
        return not is_readable(self.pgconn.socket)


class Connection(_SharedConnection, psycopg.Connection[Any]):
    """A blocking connection that runs statements and raises queued's errors."""

    @classmethod
    def open(cls, database: Database) -> Connection:
        try:
            connection = hosts.connect_first(cls.connect, _options(database))
        except hosts.AllHostsFailed as failure:
            raise _not_connected(failure.errors, database) from None
        connection.database = database
        connection._require_supported_server()
        connection._prepare_if_direct(connection.run(settings.setup(connection.pgconn.backend_pid)))
        return connection

    def run(self, statement: Statement) -> Rows:
        try:
            sql = self._begin(statement)
            cursor = self.execute(
                sql, statement.params, prepare=statement.frequent, binary=_is_single(statement)
            )
            return cursor.fetchall() if cursor.rownumber is not None else []
        except psycopg.Error as error:
            raise self._failed(error, statement) from None
        finally:
            self.deadline = float("inf")


class AsyncConnection(_SharedConnection, psycopg.AsyncConnection[Any]):
    """An async connection that runs statements and raises queued's errors."""

    @classmethod
    async def open(cls, database: Database) -> AsyncConnection:
        try:
            connection = await hosts.connect_first_async(cls.connect, _options(database))
        except hosts.AllHostsFailed as failure:
            raise _not_connected(failure.errors, database) from None
        connection.database = database
        connection._require_supported_server()
        connection._prepare_if_direct(
            await connection.run(settings.setup(connection.pgconn.backend_pid))
        )
        return connection

    async def run(self, statement: Statement) -> Rows:
        try:
            sql = self._begin(statement)
            cursor = await self.execute(
                sql, statement.params, prepare=statement.frequent, binary=_is_single(statement)
            )
            return await cursor.fetchall() if cursor.rownumber is not None else []
        except psycopg.Error as error:
            raise self._failed(error, statement) from None
        finally:
            self.deadline = float("inf")


def _is_lost(error: psycopg.Error) -> bool:
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError | psycopg.InterfaceError)
    return is_lost_report(error.diag)


def is_lost_report(report: Any) -> bool:
    """Whether the statement's outcome is unknown. After a PANIC, recovery may still commit it."""
    severity = getattr(report, "severity_nonlocalized", None) or getattr(report, "severity_en", "")
    return severity == "PANIC" or str(report.sqlstate).startswith(("08", "57P"))


def _reason(error: psycopg.Error, database: Database) -> str:
    """The first line of the error, without passwords. Later lines can quote a payload."""
    reason = error.diag.message_primary or str(error).partition("\n")[0]
    for password in (parse(database.dsn).get("password"), os.environ.get("PGPASSWORD")):
        if password and len(password) > 3:
            reason = reason.replace(password, "***")
    return " ".join(reason.split()).removeprefix("connection failed: ").rstrip(".")


def _not_connected(errors: list[psycopg.Error], database: Database) -> DatabaseUnavailable:
    if refused := next(filter(is_refused_login, errors), None):
        return LoginRefused(
            f"Cannot connect to PostgreSQL ({_reason(refused, database)}). The server refused the "
            "login: check the role, password and database in database.dsn or $QUEUED_DSN."
        )
    error = errors[-1]
    fix = "Check that it is running, and check database.dsn or $QUEUED_DSN."
    if f"/{private.FOLDER_NAME}/{private.SOCKET} " in database.dsn:
        fix = "This is the private database, which is up only while `queued dev` runs."
    return DatabaseUnavailable(f"Cannot connect to PostgreSQL ({_reason(error, database)}). {fix}")


def translate(error: psycopg.Error, database: Database, *, repeatable: bool) -> QueuedError:
    """Turns a psycopg error from a statement into one of queued's errors."""
    reason = _reason(error, database)
    if _is_lost(error):
        return lost(reason, repeatable=repeatable)
    return refusal(error.sqlstate or "", reason, error.diag.column_name, database.schema)


def lost(reason: str, *, repeatable: bool) -> QueuedError:
    """The error for a connection that broke while a statement was under way."""
    if repeatable:
        return DatabaseUnavailable(f"The connection to PostgreSQL was lost ({reason}).")
    return CommitUnknown(
        f"The connection to PostgreSQL was lost ({reason}) after the request was sent, so it "
        "may have been committed. Look before you send it again, unless it has unique_for."
    )


def refusal(sqlstate: str, reason: str, column: str | None, schema: str) -> QueuedError:
    """The error for a statement that the server turned down, whichever driver sent it."""
    if sqlstate in _MISSING:
        return SchemaError(
            f"This database has no usable queue in the schema {schema!r} ({reason}). "
            "Run `queued migrate`, or connect to the database that holds the queue."
        )
    if sqlstate.startswith("23"):
        return ConstraintViolated(f"{reason}.", column)
    if sqlstate.startswith(("22", "54")):  # bad data, or a limit passed
        return InvalidValue(f"{reason}.", column)
    if sqlstate == "QD429":  # from queued.within_backlog
        return BacklogFull(f"{reason}.")
    if sqlstate == "42501":
        return DatabaseError(
            f"This database role may not do that ({reason}). `queued grant ROLE` lets a role "
            "enqueue, read and cancel; the rest needs the role that owns the schema."
        )
    if sqlstate == _READ_ONLY or sqlstate.startswith("53"):
        return DatabaseUnavailable(f"PostgreSQL cannot store anything now ({reason}).")
    if sqlstate in ("55P03", "40P01", "40001"):
        return LockBusy(f"Another transaction is in the way ({reason}). Try again.")
    return DatabaseError(f"PostgreSQL refused the request ({reason}).")
