"""Runs one statement on a caller's own connection, inside whatever transaction it has."""

from __future__ import annotations

from typing import Any

import psycopg
from psycopg.rows import tuple_row

from queued.config.locate import Database
from queued.errors import InvalidValue
from queued.store.connection import translate
from queued.store.statement import Rows, Statement, in_schema


def run(statement: Statement, database: Database) -> Rows:
    if not isinstance(statement.connection, psycopg.Connection):
        raise InvalidValue("connection must be a psycopg Connection.", "connection")
    sql: Any = in_schema(statement.sql, database.schema)
    try:
        with psycopg.Cursor(statement.connection, row_factory=tuple_row) as cursor:
            return cursor.execute(sql, statement.params).fetchall()
    except psycopg.Error as error:
        raise translate(error, database, repeatable=statement.repeatable) from None


async def run_async(statement: Statement, database: Database) -> Rows:
    if not isinstance(statement.connection, psycopg.AsyncConnection):
        raise InvalidValue("connection must be a psycopg AsyncConnection.", "connection")
    sql: Any = in_schema(statement.sql, database.schema)
    try:
        async with psycopg.AsyncCursor(statement.connection, row_factory=tuple_row) as cursor:
            return await (await cursor.execute(sql, statement.params)).fetchall()
    except psycopg.Error as error:
        raise translate(error, database, repeatable=statement.repeatable) from None
