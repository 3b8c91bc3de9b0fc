"""Builds the SQL that replaces the installed functions, views, triggers and argument types.

They are in numbered files in store/sql/, and each uses only those that come before it. A trigger
follows its function.

What is in a file named NN_api_* is used by applications, whose own views and functions may depend
on it, so it is replaced in place. Everything else is internal: it is dropped before the migrations
run, and created again after them.

Producers wait for a migration inside API functions. So one that cannot be replaced in place is
retired: it gets another name, and is dropped after the commit.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from psycopg.sql import Literal

from queued.store.admin.catalog import OBJECTS

FOLDER = Path(__file__).parents[1] / "sql"
KINDS = "('trigger', 'view', 'function', 'type')"
_CREATE = r"^create (function|view|type) queued\.(\w+)"
_BETWEEN_DEFINITIONS = re.compile(r"(?<=\n)\n(?=(?:--.*\n)*create (?:function|view|type) )")

# Applications call these with their own rights, through queued.enqueue and the view. No other
# function may be open to every role. PL/pgSQL resolves the types of a function's variables once in
# a session, so a role that called one first could substitute types that run its own code.
_OPEN_TO_ALL = ("bare_key", "check_json", "payload_bytes", "refuse")
# Whether every role may call an internal function, as after `pg_restore --no-acl`. The SQL function
# require_grant makes the same test.
PRIVILEGES_ARE_LOST = f"""exists (
    select from {OBJECTS} o where kind = 'function' and short_name = 'store_jobs'
        and has_function_privilege('public', oid, 'execute'))"""


class Definition(NamedTuple):
    """One function, view or type, with its comment and its triggers."""

    kind: str
    name: str
    is_api: bool
    sql: str


@cache
def current() -> list[Definition]:
    """Every definition, in an order in which they can be created."""
    found = []
    for path in sorted(FOLDER.glob("*.sql")):
        _heading, *texts = _BETWEEN_DEFINITIONS.split(path.read_text("utf-8"))
        for sql in texts:
            [(kind, name)] = re.findall(_CREATE, sql, re.M)
            found.append(Definition(kind, name, "_api_" in path.name, sql))
    return found


def digest() -> str:
    """Identifies the current definitions."""
    return hashlib.sha256("".join(each.sql for each in current()).encode()).hexdigest()


def text_array(texts: Iterable[str]) -> str:
    """An SQL expression for an array of these texts."""
    return f"array[{', '.join(Literal(text).as_string() for text in texts)}]::text[]"


def _names() -> str:
    """Each current definition as 'KIND NAME', without a function's argument types."""
    names = [f"{each.kind} {each.name}" for each in current()]
    for each in current():
        triggers = re.findall(
            r"^create (?:constraint )?trigger (\w+)[^;]*? on queued\.(\w+)", each.sql, re.M
        )
        names += [f"trigger {table}.{name}" for name, table in triggers]
    return text_array(names)


def _api_names() -> str:
    return text_array(each.name for each in current() if each.is_api)


def recorded() -> str:
    """An SQL array of the installed definitions. If the manifest was lost, it goes by name."""
    return f"""coalesce(
        (select array_agg(kind || ' ' || name) from queued.schema_manifest where kind in {KINDS}),
        array(select kind || ' ' || name from {OBJECTS} o
              where kind || ' ' || split_part(name, '(', 1) = any({_names()})))"""


def left_over() -> str:
    """An SQL array of our definitions that the manifest lacks.

    They remain where an older backup was restored over this release. The bodies tell our functions
    from a user's, and other definitions count as ours only beside such functions.
    """
    bodies = (body for each in current() for body in each.sql.split("$$")[1:2])
    digests = text_array(hashlib.sha256(body.encode()).hexdigest() for body in bodies)
    as_written = "replace(prosrc, 'queued.', 'queued' || '.')"  # The first becomes the real schema.
    return f"""array(
        with unrecorded as (
            select kind, name, oid from {OBJECTS} o
            where kind || ' ' || split_part(name, '(', 1) = any({_names()})
                and (kind, name) not in (select kind, name from queued.schema_manifest)
        ), ours as (
            select u.* from unrecorded u join pg_proc using (oid) where kind = 'function'
                and encode(sha256(convert_to({as_written}, 'UTF8')), 'hex') = any({digests}))
        select kind || ' ' || name from ours
        union all
        select kind || ' ' || name from unrecorded
        where kind <> 'function' and exists (select from ours))"""


# Settings carry what was there before from one statement of the transaction to the next.
_OLD = "current_setting('queued_upgrade.old')::text[]"
_FUNCTION_VERSIONS = "current_setting('queued_upgrade.function_versions')::text[]"
_GRANTS = (
    "json_to_recordset(current_setting('queued_upgrade.grants')::json)"
    " as g(function text, grantee oid, is_grantable boolean)"
)
_IS_UNTOUCHED = f"""(kind = 'function' and {_FUNCTION_VERSIONS} @> array(
    select p.oid || ':' || p.xmin from pg_proc p where p.oid = o.oid))"""


def _drop(condition: str) -> str:
    """Drops the old definitions that meet the condition. It never cascades to a user's object."""
    return f"""do $$
declare
    command text;
begin
    for command in
        select 'drop ' || kind || ' ' || string_agg(address, ', ') from {OBJECTS} o
        where kind || ' ' || name = any({_OLD}) and {condition}
        group by kind, case kind when 'trigger' then name end
        order by array_position(array['trigger', 'view', 'function', 'type'], kind)
    loop
        execute command;
    end loop;
end $$;"""


def _retirement() -> str:
    """Retires the old functions that no current definition has replaced."""
    return f"""do $$
declare
    f record;
begin
    for f in
        select * from {OBJECTS} o where kind = 'function' and kind || ' ' || name = any({_OLD})
            and ({_IS_UNTOUCHED} or kind || ' ' || short_name <> all({_names()}))
    loop
        begin  -- This fails now, while all can be undone, if a user's object depends on it.
            execute 'drop function ' || f.address;
            raise sqlstate 'QD000';
        exception when sqlstate 'QD000' then
            execute 'alter function ' || f.address || ' rename to retired_' || f.oid;
        end;
        insert into queued.schema_manifest (kind, name)
        values ('function', 'retired_' || f.oid || substr(f.name, length(f.short_name) + 1));
    end loop;
end $$;"""


RETIRED = "queued.schema_manifest where kind = 'function' and starts_with(name, 'retired_')"
DROP_RETIRED = f"""do $$
declare
    function text;
begin
    for function in select address from {OBJECTS} o join (select name from {RETIRED}) r using (name)
    loop
        execute 'drop function ' || function;
    end loop;
    delete from {RETIRED};
end $$;"""


def removal(installed: str) -> str:
    """The step before the migrations. `installed` is an SQL array of 'KIND NAME' texts."""
    return f"""do $$ begin
    perform set_config('queued_upgrade.old', ({installed})::text, true);
    perform set_config('queued_upgrade.function_versions', array(
        select p.oid || ':' || p.xmin from {OBJECTS} o join pg_proc p using (oid)
        where kind = 'function')::text, true);
    perform set_config('queued_upgrade.grants', coalesce(json_agg(json_build_object(
        'function', short_name, 'grantee', grantee, 'is_grantable', is_grantable
    )), '[]')::text, true)
    from {OBJECTS} o join pg_proc p using (oid), aclexplode(proacl)
    where kind = 'function' and kind || ' ' || name = any({_OLD}) and grantee <> proowner
        and (grantee <> 0 or not {PRIVILEGES_ARE_LOST});
    if 'view jobs' = any({_OLD}) and to_regclass('queued.jobs') is not null then
        -- Users' views may depend on it, so it stays, but lets go of the tables for now.
        execute (
            select 'create or replace view queued.jobs as select ' || string_agg(format(
                'null::%s%s as %I', format_type(atttypid, atttypmod),
                ' collate ' || nullif(attcollation, 0)::regcollation, attname),
                ', ' order by attnum)
            from pg_attribute where attrelid = 'queued.jobs'::regclass and attnum > 0);
    end if;
end $$;
{_drop(f"(kind = 'trigger' or short_name <> all({_api_names()}))")}"""


def _creation(definition: Definition) -> str:
    """A function may exist unrecorded, if an older backup was restored over this release."""
    return definition.sql.replace("create function ", "create or replace function ")


def _replacement(definition: Definition) -> str:
    kind, name = definition.kind, definition.name
    return f"""do $replace$
declare
    definition text := $definition$
{_creation(definition)}$definition$;
    old text := (select address from {OBJECTS} o
                 where short_name = '{name}' and kind = '{kind}'
                     and kind || ' ' || name = any({_OLD}) order by oid desc limit 1);
begin
    if old is null then
        execute definition;
        return;
    end if;
    execute replace(definition, 'create {kind} ', 'create or replace {kind} ');
exception when invalid_function_definition then  -- its output or a parameter's name has changed
    if old is null or '{kind}' = 'view' then
        raise;
    end if;
    execute 'drop function ' || old;
    execute definition;
end $replace$;"""


def _privileges() -> str:
    """Gives each function the grants that the function of its name had.

    A function that is new to the API goes to the roles that may call queued.submit.
    """
    return f"""do $$
declare
    f record;
    given record;
begin
    for f in
        select o.* from {OBJECTS} o join queued.schema_manifest using (kind, name)
        where kind = 'function' and not starts_with(name, 'retired_')
    loop
        execute case when f.short_name = any({text_array(_OPEN_TO_ALL)})
            then 'grant execute on function ' || f.address || ' to public'
            else 'revoke execute on function ' || f.address || ' from public' end;
        for given in
            select * from {_GRANTS} where case
                when f.short_name <> all({_api_names()})
                    then function = f.short_name and grantee <> 0
                when exists (select from unnest({_OLD}) old
                             where starts_with(old, 'function ' || f.short_name || '('))
                    then function = f.short_name
                else function = 'submit' end
        loop
            execute 'grant execute on function ' || f.address || ' to '
                || case given.grantee when 0 then 'public' else given.grantee::regrole::text end
                || case when given.is_grantable then ' with grant option' else '' end;
        end loop;
    end loop;
end $$;"""


def installation(*, is_upgrade: bool) -> str:
    """The step after the migrations. It records the definitions in the manifest."""
    parts = [_replacement(d) if d.is_api and is_upgrade else _creation(d) for d in current()]
    return "\n".join(
        [
            *parts,
            f"delete from queued.schema_manifest where kind in {KINDS};",
            *([_retirement()] if is_upgrade else []),
            f"""insert into queued.schema_manifest (kind, name) select kind, name from {OBJECTS} o
where kind || ' ' || split_part(name, '(', 1) = any({_names()}) and not {_IS_UNTOUCHED};""",
            _privileges(),
            "delete from queued.schema_digest;",
            f"insert into queued.schema_digest values ('{digest()}');",
        ]
    )
