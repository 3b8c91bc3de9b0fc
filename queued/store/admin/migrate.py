"""Creates and upgrades the schema.

Tables change by migrations, which are numbered folders of SQL files. Functions and views are
installed from their current files: see `definitions`.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

from psycopg.errors import DependentObjectsStillExist
from psycopg.sql import Identifier, Literal

from queued.errors import DatabaseError, SchemaError
from queued.store.admin import definitions, grants, integrity, locks, preconditions
from queued.store.admin.catalog import OBJECTS
from queued.store.driver.connection import LockBusy
from queued.store.driver.settings import SESSION_SETTINGS
from queued.store.driver.statement import Operation, Pause, Statement, execute, in_schema

_MIGRATIONS = sorted((Path(__file__).parents[1] / "migrations").glob("[0-9]*"))
LATEST = len(_MIGRATIONS)
_TRIES = 60
_MIGRATION_SETTINGS = (
    "set local statement_timeout = 0; set local maintenance_work_mem = '256MB';"
    # If this process is frozen or cut off between two steps, producers must not wait for ever.
    " set local idle_in_transaction_session_timeout = '20s';"
)
# An administrator may run the upgrade, but what it creates must belong to the queue's owner.
_BECOME_OWNER = (
    "select set_config('role', pg_get_userbyid(relowner), true) from pg_class"
    " where oid = 'queued.migration'::regclass;"
)


def is_installed(schema: str) -> Operation[bool]:
    """Any role may ask this."""
    [[exists]] = yield from execute(
        "select exists (select from pg_tables where schemaname = %(schema)s"
        " and tablename = 'migration')",
        schema=schema,
    )
    return bool(exists)


def version(schema: str) -> Operation[int]:
    """Zero where there is no schema yet."""
    if not (yield from is_installed(schema)):
        return 0
    [[found]] = yield from execute("select coalesce(max(version), 0) from queued.migration")
    return int(found)


def require_current(found: int) -> None:
    """Raises SchemaError unless `found` is this release's version."""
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


def _has_current_definitions() -> Operation[bool]:
    rows = yield from execute("select digest from queued.schema_digest")
    return [digest for [digest] in rows] == [definitions.digest()]


def check(schema: str) -> Operation[None]:
    """Raises SchemaError unless the tables and the functions are exactly this release's."""
    require_current((yield from version(schema)))
    if not (yield from _has_current_definitions()):
        raise SchemaError(
            "The database has the SQL functions of another release of queued. Install the same "
            "release on every host that runs a daemon, and run `queued migrate`."
        )


def _sql_of(migration: Path) -> str:
    return "\n".join(file.read_text("utf-8") for file in sorted(migration.glob("*.sql")))


def _installed_definitions(found: int, *, has_manifest: bool) -> str:
    """An SQL array of the definitions that a schema of this version holds."""
    listed = (_MIGRATIONS[0] / "definitions.txt").read_text("utf-8").splitlines()[1:]
    unrecorded = definitions.text_array(listed if found == 1 else [])
    if not has_manifest:
        return unrecorded
    return f"{unrecorded} || {definitions.recorded()} || {definitions.left_over()}"


def _created_names() -> list[str]:
    """The names of the tables, sequences, indexes and constraints in the migrations."""
    sql = "\n".join(map(_sql_of, _MIGRATIONS))
    created = r"(?:create (?:(?:unlogged )?table|sequence|(?:unique )?index)|constraint|rename to) "
    return ["migration", *re.findall(created + r"(?:if not exists )?(?:queued\.)?(\w+)", sql)]


def _recording() -> str:
    """Records the tables that the migrations name, with their indexes and constraints."""
    names = definitions.text_array(_created_names())
    # With this search_path, the statements that PostgreSQL writes name the schema of every object.
    return f"""set local search_path = pg_catalog;
delete from queued.schema_manifest where kind not in {definitions.KINDS};
insert into queued.schema_manifest
select kind, name, case kind
    when 'index' then pg_get_indexdef(oid)
    when 'constraint' then 'alter table queued.' || quote_ident(parent) || ' add constraint '
        || address || ' ' || pg_get_constraintdef(oid) end
from {OBJECTS} o, (select {names}) n(ours)
where kind not in {definitions.KINDS} and coalesce(parent, name) = any(ours)
    and (short_name = any(ours) or kind = 'constraint' and short_name ~ '_(p?key|fkey|check)$');"""


def _steps(schema: str, after: int, *, has_manifest: bool = False) -> list[tuple[str, str]]:
    """The parts of the migration's one transaction, each as a title and its SQL."""
    name = Identifier(schema).as_string()
    first = [locks.GIVE_WAY]
    if after == 0:
        first.append(
            # `create schema if not exists` needs a right on the database even where it exists.
            f"do $$ begin if to_regnamespace({Literal(name).as_string()}) is null then"
            f" create schema {name}; end if; end $$;\n"
            "create table queued.migration (\n"
            "    version integer primary key, applied_at timestamptz not null default now());"
        )
    first.append(definitions.removal(_installed_definitions(after, has_manifest=has_manifest)))
    steps = [("old functions", "\n".join(first))]
    last = []
    for number, folder in enumerate(_MIGRATIONS[after:], after + 1):
        for file in sorted(folder.glob("*.sql")):
            steps.append((" ".join(file.stem.split("_")[1:]), file.read_text("utf-8")))
        last.append(f"insert into queued.migration (version) values ({number});")
    last += [definitions.installation(is_upgrade=after > 0), _recording()]
    return [*steps, ("new functions", "\n".join(last))]


def script(schema: str) -> str:
    """The SQL that creates the schema, for those who apply changes with their own tools."""
    steps = (sql for _, sql in _steps(schema, 0))
    settings = (f"set local {name} = {value};" for name, value in SESSION_SETTINGS.items())
    return in_schema("\n".join(["begin;", *settings, *steps, "commit;\n"]), schema)


def repairs() -> Operation[list[str]]:
    """A phrase for each thing that `migrate` has to repair in a schema of the latest version."""
    return (yield from integrity.damage()) + (yield from grants.damage())


def is_up_to_date() -> Operation[bool]:
    """Whether a schema of the latest version leaves `migrate` nothing to install or repair."""
    return not (yield from repairs()) and (yield from _has_current_definitions())


def _begin(schema: str) -> Operation[int]:
    """Begins a transaction that excludes other migrations, and returns the schema's version."""
    yield Statement("begin isolation level read committed")
    yield Statement(
        "select pg_advisory_xact_lock(hashtext(%(lock)s))", {"lock": schema}, timeout_s=3600
    )
    return (yield from version(schema))


def _prepare_schema_1(schema: str) -> Operation[None]:
    """Commits the step that lets schema 1's producers wait for the migration."""
    if (yield from _begin(schema)) == 1:
        yield Statement(_BECOME_OWNER + _sql_of(_MIGRATIONS[1] / "before"))
    yield Statement("commit")
    yield from locks.wait_for_older_transactions()


def _upgrade(schema: str, found: int, report: Callable[[str], None]) -> Operation[None]:
    yield Statement(_MIGRATION_SETTINGS + locks.GIVE_WAY)
    if found == 0:
        yield from preconditions.require_right_to_create(schema)
    else:
        yield Statement(_BECOME_OWNER)
        if found == 1:
            yield from preconditions.require_distinct_ids(schema)
        else:
            yield from integrity.repair_tables()
        yield from locks.lock_queue(_created_names())
    has_manifest = bool(found) and (yield from integrity.has_manifest())
    steps = _steps(schema, found, has_manifest=has_manifest)
    for number, (title, sql) in enumerate(steps, 1):
        if 0 < found < LATEST:
            report(f"Step {number} of {len(steps)}: {title}.")
        yield from _run_step(sql)


def _run_step(sql: str) -> Operation[None]:
    try:
        yield Statement(sql, timeout_s=3600)
    except DatabaseError as error:
        if not isinstance(error.__context__, DependentObjectsStillExist):
            raise
        lines = (error.__context__.diag.message_detail or "").splitlines()
        dependants = dict.fromkeys(line.partition(" depends on ")[0] for line in lines)
        raise SchemaError(
            "Nothing was changed, because the upgrade replaces parts of the queue on which these "
            f"depend: {', '.join(dependants)}. Drop them, migrate, and create them again."
        ) from error


def _drop_retired(schema: str) -> Operation[None]:
    """Drops the retired functions, once the calls that waited in them have had time to end."""
    if (yield from execute(f"select true from {definitions.RETIRED}")):
        yield from locks.wait_for_older_transactions()
        yield from _begin(schema)
        yield Statement(definitions.DROP_RETIRED)
        yield Statement("commit")


def _analyze() -> Operation[None]:
    [[tables]] = yield from execute(
        "select string_agg('queued.' || name, ', ') from queued.schema_manifest"
        " where kind = 'table'"
    )
    yield Statement(f"analyze (skip_locked) {tables}", timeout_s=3600, is_in_schema=True)


def migrate(schema: str, report: Callable[[str], None] = lambda _: None) -> Operation[int]:
    """Creates, upgrades or repairs the schema, and returns the version that it found.

    All its statements must go over one connection. `report` gets a line for each step of an
    upgrade.
    """
    yield from preconditions.require_utf8()
    if (yield from version(schema)) == 1:
        yield from _prepare_schema_1(schema)
    for tries in range(_TRIES):
        try:
            found = yield from _begin(schema)
            if found < LATEST or (found == LATEST and not (yield from is_up_to_date())):
                yield from _upgrade(schema, found, report)
            yield Statement("commit")
        except LockBusy:
            yield Statement("rollback")
            if tries == 0:
                report("Waiting for a transaction that holds the queue's tables.")
            yield Pause(1)
        else:
            require_current(max(found, LATEST))
            if 0 < found < LATEST:
                report("Committed. Analyzing the tables.")
                yield from _analyze()
            yield from _drop_retired(schema)
            return found
    raise DatabaseError("A long transaction holds the queue's tables. End it and migrate again.")
