"""Runs one statement on a caller's own connection, inside whatever transaction it has.

Each library is used through its own API, since a call on the driver beneath SQLAlchemy or Django
can escape their transaction. None is imported here, because the caller already has.
"""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import psycopg
from psycopg.rows import tuple_row

from queued.config.locate import Database
from queued.errors import DatabaseError, DatabaseUnavailable, InvalidValue, QueuedError
from queued.store.driver.connection import is_lost_report, lost, named_database, refusal
from queued.store.driver.statement import Operation, Rows, Statement, execute, in_schema, numbered

T = TypeVar("T")
Params = Mapping[str, Any]


class SameDatabase:
    """Refuses a caller's connection that leads to a different database than the client's.

    No daemon may serve a queue there. The statement itself compares the database's name, so the
    check adds no round trip, and a mismatch does not abort the caller's transaction.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._name: str | None = None

    def guard(self, statement: Statement) -> Operation[Rows]:
        """Runs the statement with the check added. It must be a select with no clauses."""
        name = self._name = self._name or named_database(self._database)
        if name and (rows := (yield _only_in(name, statement))):
            return rows
        try:  # the DSN may leave the name out, or give a pooler's alias for it
            [[self._name]] = yield from execute("select current_database()::text")
        except DatabaseUnavailable:
            if not name:
                raise
        if self._name != name and (rows := (yield _only_in(self._name, statement))):
            return rows
        raise _unfit(
            f"leads to another database than this client's, which is {self._name!r}. Pass one to "
            "that database, or give the client the DSN of this one."
        )


def _only_in(database: str | None, statement: Statement) -> Statement:
    return statement._replace(
        sql=f"{statement.sql} where current_database() = %(database)s::text",
        params={**(statement.params or {}), "database": database},
    )


def _unfit(problem: str) -> InvalidValue:
    return InvalidValue(f"connection {problem}", "connection")


def _require_open(closed: object) -> None:
    if closed:
        raise _unfit("is closed.")


def _require_postgresql(vendor: str) -> None:
    if vendor != "postgresql":
        raise _unfit(f"leads to {vendor}, and the queue is in PostgreSQL.")


@contextmanager
def _connecting() -> Iterator[None]:
    """Django and sessions connect on first use. If that fails, nothing can have been stored."""
    try:
        yield
    except Exception as error:
        cause, _, reason = _examine(error)
        if not _is_a(cause, *_BROKEN, "asyncpg.PostgresError"):
            raise
        raise DatabaseUnavailable(f"Cannot connect to PostgreSQL ({reason}).") from None


def _psycopg(connection: Any, sql: Any, params: Params) -> Rows:
    _require_open(connection.closed)
    with psycopg.Cursor(connection, row_factory=tuple_row) as cursor:
        return cursor.execute(sql, params).fetchall()


async def _psycopg_async(connection: Any, sql: Any, params: Params) -> Rows:
    _require_open(connection.closed)
    async with psycopg.AsyncCursor(connection, row_factory=tuple_row) as cursor:
        return await (await cursor.execute(sql, params)).fetchall()


def _fetch(cursor: Any, sql: str, params: Params) -> Rows:
    with cursor:
        cursor.execute(sql, params)
        return list(cursor.fetchall())


def _psycopg2(connection: Any, sql: str, params: Params) -> Rows:
    _require_open(connection.closed)
    of_tuples = sys.modules["psycopg2.extensions"].cursor
    return _fetch(connection.cursor(cursor_factory=of_tuples), sql, params)


def _django(connection: Any, sql: str, params: Params) -> Rows:
    _require_postgresql(connection.vendor)
    with _connecting():
        cursor = connection.cursor()
    return _fetch(cursor, sql, params)


async def _asyncpg(connection: Any, sql: str, params: Params) -> Rows:
    _require_open(connection.is_closed())
    sql, order = numbered(sql)
    return list(await connection.fetch(sql, *(params[name] for name in order)))


def _sqlalchemy(connection: Any, sql: str, params: Params) -> Rows:
    _require_postgresql(connection.dialect.name)
    # Without the brackets, SQLAlchemy takes `:name::text` for no parameter at all.
    text = sys.modules["sqlalchemy"].text(sql % {name: f"(:{name})" for name in params})
    return list(connection.execute(text, params))


def _sqlalchemy_session(session: Any, sql: str, params: Params) -> Rows:
    # The session's own execute() may flush, and errors from that must stay unchanged.
    with _connecting():
        connection = session.connection()
    return _sqlalchemy(connection, sql, params)


async def _sqlalchemy_async(connection: Any, sql: str, params: Params) -> Rows:
    return list(await connection.run_sync(_sqlalchemy, sql, params))


async def _sqlalchemy_async_session(session: Any, sql: str, params: Params) -> Rows:
    with _connecting():
        connection = await session.connection()
    return await _sqlalchemy_async(connection, sql, params)


_BLOCKING: dict[str, Callable[[Any, str, Params], Rows]] = {
    "psycopg.Connection": _psycopg,
    "psycopg2.extensions.connection": _psycopg2,
    "sqlalchemy.engine.Connection": _sqlalchemy,
    "sqlalchemy.orm.Session": _sqlalchemy_session,
    "sqlalchemy.orm.scoped_session": _sqlalchemy_session,
    "django.db.backends.base.base.BaseDatabaseWrapper": _django,
    "django.utils.connection.ConnectionProxy": _django,
}
_AWAITING: dict[str, Callable[[Any, str, Params], Awaitable[Rows]]] = {
    "psycopg.AsyncConnection": _psycopg_async,
    "asyncpg.Connection": _asyncpg,
    "sqlalchemy.ext.asyncio.AsyncConnection": _sqlalchemy_async,
    "sqlalchemy.ext.asyncio.AsyncSession": _sqlalchemy_async_session,
    "sqlalchemy.ext.asyncio.async_scoped_session": _sqlalchemy_async_session,
}


def _is_a(value: object, *paths: str) -> bool:
    for path in paths:
        module, _, name = path.rpartition(".")
        if isinstance(value, getattr(sys.modules.get(module), name, ())):
            return True
    return False


def _adapter_for(connection: object, adapters: Mapping[str, T]) -> T:
    for path, adapter in adapters.items():
        if _is_a(connection, path):
            return adapter
    if _is_a(connection, *_AWAITING):
        raise _unfit("is an async one, so it needs queued.AsyncClient.")
    if _is_a(connection, *_BLOCKING):
        raise _unfit("is a blocking one, so it needs queued.Client.")
    raise _unfit(
        "must be a connection or session of psycopg, psycopg2, asyncpg, SQLAlchemy or Django, "
        f"not a {type(connection).__name__}. From a pool or an engine, take a connection first."
    )


def run(statement: Statement, database: Database) -> Rows:
    """Runs the statement on the caller's blocking connection."""
    adapter = _adapter_for(statement.connection, _BLOCKING)
    sql = in_schema(statement.sql, database.schema)
    try:
        return _as_text(adapter(statement.connection, sql, statement.params or {}))
    except Exception as error:
        raise _in_our_words(error, statement, database) from None


async def run_async(statement: Statement, database: Database) -> Rows:
    """Runs the statement on the caller's async connection."""
    adapter = _adapter_for(statement.connection, _AWAITING)
    sql = in_schema(statement.sql, database.schema)
    try:
        return _as_text(await adapter(statement.connection, sql, statement.params or {}))
    except Exception as error:
        raise _in_our_words(error, statement, database) from None


def _as_text(rows: Rows) -> Rows:
    """psycopg returns text as bytes on a connection whose encoding is SQL_ASCII."""
    return [
        [value.decode() if isinstance(value, bytes) else value for value in row] for row in rows
    ]


_BROKEN = ("psycopg.OperationalError", "psycopg2.OperationalError", "builtins.OSError")


def _examine(error: BaseException) -> tuple[BaseException, Any, str]:
    """Returns the driver's own error, the server's report, and a one-line reason.

    Later lines, and SQLAlchemy's wrapper, are left out because they quote the payload.
    """
    while error.__cause__ and not _is_a(error, "psycopg.Error", "asyncpg.PostgresError"):
        error = error.__cause__
    report = getattr(error, "diag", error)  # asyncpg has the fields on the error itself
    first_line = getattr(report, "message_primary", None) or str(error).partition("\n")[0]
    return error, report, first_line.strip().rstrip(".") or type(error).__name__


def _in_our_words(error: Exception, statement: Statement, database: Database) -> QueuedError:
    if isinstance(error, QueuedError):
        return error
    cause, report, reason = _examine(error)
    sqlstate = getattr(report, "sqlstate", None)
    if is_lost_report(report) if sqlstate else _is_a(cause, *_BROKEN):
        return lost(reason, repeatable=statement.repeatable)
    if sqlstate:
        return refusal(sqlstate, reason, report.column_name, database.schema)
    if isinstance(cause, UnicodeEncodeError):
        return _unfit(f"has the encoding {cause.encoding}, which cannot carry this job. Use UTF8.")
    return DatabaseError(f"The connection that was passed cannot be used ({reason}).")
