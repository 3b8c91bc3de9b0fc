"""`migrate` replaces functions and views, and keeps what belongs to the user."""

import shutil
import uuid

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import queued
from queued.store.admin import definitions, migrate
from tests.support.database import install_schema
from tests.support.released import Released

FUNCTIONS = (
    "select oid::regprocedure::text, prosrc, prosecdef, has_function_privilege('public', oid,"
    " 'execute') from pg_proc where pronamespace = 'queued'::regnamespace order by 1"
)
MANIFEST = "select * from queued.schema_manifest order by 1, 2"


def run(dsn, statement):
    with psycopg.connect(dsn, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.rownumber is not None else None


def new_role(dsn):
    name = f"app_{uuid.uuid4().hex}"
    run(dsn, f"create role {name} login")
    return name


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Changes a file in a copy of the definitions, as a later release would."""
    folder = shutil.copytree(definitions.FOLDER, tmp_path / "sql")
    monkeypatch.setattr(definitions, "FOLDER", folder)

    def change(name, text):
        """Replaces the function of this name, or adds it to the API."""
        for each in definitions.current():
            if each.name == name:
                [path] = (file for file in folder.iterdir() if each.sql in file.read_text())
                path.write_text(path.read_text().replace(each.sql, text))
                break
        else:
            (folder / f"99_api_{name}.sql").write_text(f"-- New.\n\n{text}")
        definitions.current.cache_clear()

    yield change
    definitions.current.cache_clear()


def test_an_upgrade_from_schema_1_equals_a_new_schema_and_keeps_jobs_and_grants(
    empty_dsn, dsn, released
):
    run(empty_dsn, released.schema)
    role = new_role(dsn)
    run(empty_dsn, f"select queued.grant_to('{role}'), queued.enqueue('old')")
    run(empty_dsn, "create view mine as select id, name, queued.cancel(-1) from queued.jobs")
    assert install_schema(empty_dsn) == 1
    for query in (FUNCTIONS, MANIFEST):
        assert run(empty_dsn, query) == run(dsn, query)
    assert run(empty_dsn, "select * from mine") == [(1, "old", False)]
    as_role = make_conninfo(empty_dsn, user=role)
    assert run(as_role, "select queued.cancel(queued.enqueue('new'))") == [(True,)]
    assert run(as_role, "select queued.step_enqueue_ids(1, 'key', '7')") == [("7",)]
    with queued.Client(as_role) as client:
        client.enqueue("new", group_key="g")
        assert client.group("g").counts()["pending"] == client.group("g").cancel() == 1
        assert client.group("g").wait(30)["cancelled"] == 1


def test_an_administrators_upgrade_leaves_everything_to_the_queues_owner(empty_dsn, released):
    role = new_role(empty_dsn)
    run(empty_dsn, f"create schema queued authorization {role}")
    run(make_conninfo(empty_dsn, user=role), released.schema)
    install_schema(empty_dsn)
    assert run(
        empty_dsn,
        "select proowner::regrole::text from pg_proc where pronamespace = 'queued'::regnamespace"
        " union select tableowner from pg_tables where schemaname = 'queued'",
    ) == [(role,)]


def test_changed_definitions_replace_ours_and_no_others(dsn, client, sql, edit):
    role = new_role(dsn)
    sql(f"select queued.grant_to('{role}')")
    sql("create function queued.purge(text) returns int language sql return 7")
    sql("create function queued.cancel(text) returns int language sql return 8")
    sql("create index mine on queued.outcome (finished_at)")
    template = "create function queued.{} language sql return {};\n"
    edit("purge", template.format("renamed() returns int", 5))
    edit("promote", template.format("promote(most integer) returns text", "'a'"))
    edit("running_ids", template.format("running_ids() returns text", "'b'"))
    edit("cancel", template.format("cancel(id bigint, n int default 0) returns int", 3))
    edit("added", template.format("added() returns int", 4))
    with pytest.raises(queued.SchemaError, match="another release.*queued migrate"):
        client.session.perform(migrate.check("queued"))
    install_schema(dsn)
    client.session.perform(migrate.check("queued"))

    calls = "select queued.running_ids(), queued.cancel(1), queued.added()"
    assert run(make_conninfo(dsn, user=role), calls) == [("b", 3, 4)]
    assert sql("select queued.promote(1), queued.purge('x'), queued.cancel('x')") == [("a", 7, 8)]
    assert sql("select count(*) from pg_proc where proname ~ '^(purge$|retired_)'") == [(1,)]
    assert not sql("select from queued.schema_manifest where name in ('mine', 'cancel(text)')")


@pytest.mark.parametrize(("version", "function"), [(1, "enqueue"), (2, "enqueue_v1")])
def test_what_depends_on_a_dropped_function_is_named(empty_dsn, tmp_path, version, function):
    run(empty_dsn, Released(tmp_path, version=version).schema)
    run(empty_dsn, f"create view mine as select queued.{function}('a')")
    run(empty_dsn, f"create function also() returns bigint return queued.{function}('a')")
    with pytest.raises(queued.SchemaError, match="Nothing was changed") as refusal:
        install_schema(empty_dsn)
    assert "view public.mine" in str(refusal.value)
    assert "function public.also()" in str(refusal.value)
    assert run(empty_dsn, "select *, also() from mine") == [(1, 2)]
    run(empty_dsn, "drop view mine; drop function also")
    assert install_schema(empty_dsn) == version


def test_a_current_schema_is_left_alone(dsn, sql):
    versions = "select oid, xmin::text from pg_proc where pronamespace = 'queued'::regnamespace"
    before = set(sql(versions))
    install_schema(dsn)
    assert set(sql(versions)) == before


def test_the_script_creates_the_same_schema(empty_dsn, dsn):
    run(empty_dsn, migrate.script("queued"))
    for query in (FUNCTIONS, MANIFEST, "select * from queued.schema_digest"):
        assert run(empty_dsn, query) == run(dsn, query)


def test_an_upgrade_works_with_the_schema_on_the_search_path(dsn, sql):
    """The role `queued` has it there, and our type `line` has a namesake in pg_catalog."""
    sql("update queued.schema_digest set digest = 'of another release'")
    install_schema(f"{dsn} options=-csearch_path=queued")
    assert sql("select digest <> 'of another release' from queued.schema_digest") == [(True,)]
