"""Creates and upgrades the schema. A migration is a numbered folder of SQL files."""

from __future__ import annotations

from pathlib import Path

from psycopg.sql import Identifier, Literal

from queued.errors import DatabaseError, SchemaError
from queued.store.connection import LockBusy
from queued.store.statement import Operation, Pause, Statement, execute, in_schema

_MIGRATIONS = sorted((Path(__file__).parent / "migrations").glob("[0-9]*"))
LATEST = len(_MIGRATIONS)
_TRIES = 60


def version(schema: str) -> Operation[int]:
    """Zero where there is no schema yet."""
    [[exists]] = yield from execute(
        "select exists (select from pg_tables where schemaname = %(schema)s"
        " and tablename = 'migration')",
        schema=schema,
    )
    if not exists:
        return 0
    [[found]] = yield from execute("select coalesce(max(version), 0) from queued.migration")
    return int(found)


def require_current(found: int) -> None:
    if found > LATEST:
        raise SchemaError(
            f"The database has schema version {found}, from a newer queued; this one knows "
            f"{LATEST}. Upgrade queued on this host."
        )
    if found < LATEST:
        raise SchemaError(
            f"The database has schema version {found}, and this queued needs {LATEST}. "
            "Run `queued migrate`."
        )


def _steps(schema: str, after: int) -> str:
    name = Identifier(schema).as_string()
    # A short lock_timeout, since producers queue up behind a migration that waits for a lock.
    parts = ["set local lock_timeout = '1s';"]
    if after == 0:
        parts.append(
            # `create schema if not exists` needs a right on the database even where it exists.
            f"do $$ begin if to_regnamespace({Literal(name).as_string()}) is null then"
            f" create schema {name}; end if; end $$;\n"
            "create table queued.migration (\n"
            "    version integer primary key, applied_at timestamptz not null default now());"
        )
    for number, folder in enumerate(_MIGRATIONS[after:], after + 1):
        parts += [file.read_text("utf-8") for file in sorted(folder.glob("*.sql"))]
        parts.append(f"insert into queued.migration (version) values ({number});")
    return "\n".join(parts)


def script(schema: str) -> str:
    """The SQL that creates the schema, for those who apply changes with their own tools."""
    return in_schema(f"begin;\n{_steps(schema, 0)}\ncommit;\n", schema)


def migrate(schema: str) -> Operation[int]:
    """Returns the version that it found. All its statements must go over one connection."""
    [[encoding]] = yield from execute("show server_encoding")
    if encoding != "UTF8":
        raise SchemaError(
            f"The database's encoding is {encoding}, which cannot hold every payload. "
            "Create one with `createdb --encoding=UTF8 --template=template0`."
        )
    for _ in range(_TRIES):
        yield Statement("begin isolation level read committed")
        try:
            yield from execute("select pg_advisory_xact_lock(hashtext(%(lock)s))", lock=schema)
            found = yield from version(schema)
            if found < LATEST:
                yield Statement(_steps(schema, found), timeout_s=3600)
            yield Statement("commit")
        except LockBusy:
            yield Statement("rollback")
            yield Pause(1)
        else:
            require_current(max(found, LATEST))
            return found
    raise DatabaseError("A long transaction holds the queue's tables. End it and migrate again.")
