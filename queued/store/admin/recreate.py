"""Empties a test's private queue."""

from __future__ import annotations

from psycopg.sql import Identifier

from queued.store.admin.migrate import migrate
from queued.store.driver.statement import Operation, Statement


def recreate(schema: str) -> Operation[None]:
    """Drops the schema and creates it again. All its statements must use one connection."""
    # A transaction that the last test left open would block the drop for ever.
    yield Statement(
        "select pg_terminate_backend(pid) from pg_stat_activity"
        " where datname = current_database() and state like 'idle in transaction%'"
    )
    yield Statement(f"drop schema if exists {Identifier(schema).as_string()} cascade")
    yield from migrate(schema)
