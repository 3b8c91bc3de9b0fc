"""What must hold before a migration. Each check raises an error that names the cause and a fix."""

from __future__ import annotations

from psycopg.sql import Identifier

from queued.errors import SchemaError
from queued.store.driver.statement import Operation, execute


def require_utf8() -> Operation[None]:
    """The database must be able to hold any text."""
    [[encoding]] = yield from execute("show server_encoding")
    if encoding != "UTF8":
        raise SchemaError(
            f"The database's encoding is {encoding}, which cannot hold every payload. "
            "Create one with `createdb --encoding=UTF8 --template=template0`."
        )


def require_right_to_create(schema: str) -> Operation[None]:
    """The role must be able to create the schema or, if that exists, tables in it."""
    [[role, database, in_database, in_schema]] = yield from execute(
        "select quote_ident(current_user), quote_ident(current_database()),"
        " has_database_privilege(current_database(), 'create'),"
        " (select has_schema_privilege(oid, 'create') and has_schema_privilege(oid, 'usage')"
        "  from pg_namespace where nspname = %(schema)s)",
        schema=schema,
    )
    name = Identifier(schema).as_string()
    if in_schema is None and not in_database:
        raise SchemaError(
            f"The role {role} lacks the CREATE privilege on the database {database}, so it cannot "
            "create the queue's schema. Have an administrator run this in that database, and try "
            f"again: CREATE SCHEMA {name} AUTHORIZATION {role};"
        )
    if in_schema is False:
        raise SchemaError(
            f"The role {role} may not create tables in the schema {name}. Have its owner run "
            f"this, and try again: GRANT USAGE, CREATE ON SCHEMA {name} TO {role};"
        )


def require_distinct_ids(schema: str) -> Operation[None]:
    """Schema 1 could reuse a finished job's id after its sequence was wound back."""
    [[count, lowest]] = yield from execute(
        "select count(*), min(id) from queued.live join queued.history using (id)"
    )
    if count:
        name = Identifier(schema).as_string()
        raise SchemaError(
            f"Unfinished jobs have the ids of finished ones ({count:,} in all, from job {lowest}), "
            "so the schema stays at version 1. Copy any of the older records that you need, run "
            f"this, and migrate again: DELETE FROM {name}.history WHERE id IN "
            f"(SELECT id FROM {name}.live);"
        )
