"""Whether the schema is whole, and still the one that a daemon started on."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from queued.errors import InvalidValue, SchemaError
from queued.store.admin import definitions
from queued.store.admin.catalog import OBJECTS
from queued.store.driver.statement import Operation, Statement, execute

_RESTORE_AGAIN = "Let a restore that is running finish. Otherwise, restore the queue from a backup."

_NO_MANIFEST = "the table schema_manifest is missing"
_EMPTY_MANIFEST = "the table schema_manifest is empty"


@dataclass(frozen=True, slots=True)
class _Defect:
    kind: str
    name: str
    removal: str | None  # the statement that drops it, if it exists but is invalid
    creation: str | None  # the statement that creates it, if it is an index or a constraint

    def __str__(self) -> str:
        invalid = "disabled" if self.kind == "trigger" else "invalid"
        return f"the {self.kind} {self.name} is {invalid if self.removal else 'missing'}"


def identity() -> Operation[int]:
    """A number that changes when the schema is created again. See `guarded`."""
    [[oid]] = yield from execute("select 'queued.migration'::regclass::oid")
    return int(oid)


def damage() -> Operation[list[str]]:
    """A phrase for each object that `migrate` created and that is now missing or invalid.

    It reads only the catalog and the manifest, so its cost does not follow the number of jobs.
    """
    try:
        if lost := (yield from _lost_bookkeeping()):
            return [lost]
        return [str(defect) for defect in (yield from _defects())]
    except SchemaError:  # a restore dropped it between two statements
        return [_NO_MANIFEST]


def has_manifest() -> Operation[bool]:
    """Whether the manifest's table exists."""
    [[exists]] = yield from execute("select to_regclass('queued.schema_manifest') is not null")
    return bool(exists)


def repair_tables() -> Operation[None]:
    """Creates missing indexes and constraints. Raises SchemaError if data may have been lost."""
    if lost := (yield from _lost_bookkeeping()):
        # pg_restore creates triggers last. If they are there, the manifest can be recorded again.
        if lost != _EMPTY_MANIFEST or not (yield from _has_triggers()):
            raise _beyond_repair(lost)
        return
    defects = yield from _defects()
    if gone := [str(each) for each in defects if each.kind in ("table", "sequence")]:
        raise _beyond_repair(", ".join(gone))
    for defect in defects:
        if defect.creation:
            try:
                sql = f"{defect.removal or ''}; {defect.creation}"
                yield Statement(sql, timeout_s=3600, is_in_schema=True)
            except InvalidValue as error:
                raise _beyond_repair(f"{defect}, and the table's rows now violate it") from error


def _beyond_repair(problem: str) -> SchemaError:
    return SchemaError(f"The schema cannot be repaired: {problem}. {_RESTORE_AGAIN}")


def _lost_bookkeeping() -> Operation[str | None]:
    if not (yield from has_manifest()):
        return _NO_MANIFEST
    [[is_filled, has_versions]] = yield from execute(
        "select exists (select from queued.schema_manifest),"
        " to_regclass('queued.migration') is not null"
    )
    if not has_versions:
        return "the table migration is missing"
    return None if is_filled else _EMPTY_MANIFEST


def _has_triggers() -> Operation[bool]:
    [[installed]] = yield from execute(f"select {definitions.recorded()}")
    return any(name.startswith("trigger ") for name in installed)


def _defects() -> Operation[list[_Defect]]:
    """Tables come first, and a foreign key comes after the key that it refers to."""
    rows = yield from execute(f"""
        select kind, name, case kind
            when 'constraint' then 'alter table queued.' || quote_ident(parent) || ' ' else ''
            end || 'drop ' || kind || ' ' || address, repair
        from queued.schema_manifest left join {OBJECTS} o using (kind, name)
        where is_valid is not true
        order by kind <> 'table', repair ~ 'FOREIGN KEY', kind, name""")
    return [_Defect(*row) for row in rows]


def guarded(statement: Statement, expected_identity: int) -> Statement:
    """The same query, made to fail if the schema has been replaced. Commands are left as they are.

    An insert, update or delete must have a `returning` clause.
    """
    return Statement(_guarded_sql(statement.sql, expected_identity), *statement[1:])


@lru_cache(maxsize=256)
def _guarded_sql(sql: str, identity: int) -> str:
    # A restore creates the tables again, with new oids. Reading one locks it until the commit.
    found = "(select tableoid from queued.migration limit 1)"
    check = f"where {found} = {identity:d} or queued.refuse_replaced()"
    if sql.startswith("select"):
        return f"select * from ({sql}) guarded {check}"
    if sql.startswith(("with", "insert", "update", "delete")):
        return f"with guarded as ({sql}) select * from guarded {check}"
    return sql
