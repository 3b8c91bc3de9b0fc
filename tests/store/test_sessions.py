"""Nothing depends on the collations and settings of the session that calls the queue."""

from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import queued
from queued.store.admin import definitions
from queued.store.driver.statement import execute
from tests.cli.test_doctor import pooled_dsn as pooled_dsn
from tests.store.test_upgrades import FUNCTIONS, MANIFEST, new_role, run
from tests.support.app import App
from tests.support.database import API_CALLS

SETTINGS = {
    "IntervalStyle": "iso_8601",
    "DateStyle": "SQL, DMY",
    "TimeZone": "<+0545>-05:45",
    "bytea_output": "escape",
    "extra_float_digits": "-15",
    "client_encoding": "LATIN1",
    "standard_conforming_strings": "off",
    "array_nulls": "off",
    "quote_all_identifiers": "on",
    "search_path": "public, pg_catalog",
}


def change_settings(dsn):
    [[database]] = run(dsn, "select current_database()")
    run(dsn, "create function public.now() returns timestamptz return null::timestamptz")
    for name, value in SETTINGS.items():
        literal = value if name == "search_path" else f"'{value}'"
        run(dsn, f"alter database {database} set {name} = {literal}")


def test_every_api_function_has_a_call_to_test_it_with():
    api = {each.name for each in definitions.current() if each.is_api and each.kind == "function"}
    assert api == API_CALLS.keys()


@pytest.mark.parametrize(
    ("one", "other"),
    [('"en-x-icu"', '"default"'), ("any_case", "any_case"), ('"de-x-icu"', "any_case")],
)
def test_arguments_may_have_any_collation(client, dsn, sql, one, other):
    sql(
        "create collation any_case"
        " (provider = icu, locale = 'und-u-ks-level2', deterministic = false);"
        f"create table words (one text collate {one}, other varchar collate {other});"
        "insert into words values ('Añil', 'b'), ('Añil', 'b'), ('añil', 'b')"
    )
    for call in API_CALLS.values():
        assert len(sql(f"select {call} from words")) == 3
    for option in ("owner", "tenant", "unique_key", "serial_key", "debounce_key", "group_key"):
        ids = sql(f"select queued.enqueue(other, to_json(one), {option} => one) from words")
        assert [getattr(client.get(id), option) for [id] in ids] == ["Añil", "Añil", "añil"]
        assert len(set(ids)) == (2 if option in ("unique_key", "debounce_key") else 3)
    sql("update words set one = %s", new_role(dsn))
    sql("select queued.grant_to(one) from words")


def test_a_trigger_enqueues_with_a_column_that_has_a_collation(client, sql):
    sql(
        """create table orders (customer text collate "en-x-icu");
        create function mail() returns trigger language plpgsql as $$ begin
            perform queued.enqueue('mail', owner => new.customer, unique_key => new.customer);
            return null;
        end $$;
        create trigger mails after insert on orders for each row execute function mail();
        insert into orders values ('ana'), ('ana')"""
    )
    assert [job.owner for job in client.jobs()] == ["ana"]


def test_commands_and_daemons_work_with_any_settings(dsn, empty_dsn, tmp_path):
    change_settings(empty_dsn)
    with App(tmp_path / "app", empty_dsn) as app, queued.Client(empty_dsn) as client:
        app.configure("echo")
        assert app.cli("migrate").returncode == 0
        daemon = app.start()
        job = client.wait(client.enqueue("echo", ["a\\b€", 0.125], unique_key="NULL"), 30)
        assert job.result == ["a\\b€", 0.125]
        assert job.created_at.utcoffset() == timedelta(0)
        client.enqueue("unserved")
        for command in ("status", "doctor", "jobs", f"show {job.id}", "token list"):
            done = app.cli(*command.split())
            assert done.stdout
            assert "Traceback" not in done.stderr
        assert not daemon.events("database.lost")
        plain = make_conninfo(empty_dsn, options="-cquote_all_identifiers=off")
        for query in (FUNCTIONS, MANIFEST):
            assert run(plain, query) == run(dsn, query)


def test_behind_a_pooler_values_are_read_correctly_and_no_setting_leaks(dsn, pooled_dsn):
    change_settings(dsn)
    pooled = pooled_dsn("transaction")
    with queued.Client(pooled) as client:
        values = execute("select interval '90 s', 1234.5::float8, 'a\\b'")
        assert client.session.perform(values) == [(timedelta(seconds=90), 1234.5, "a\\b")]
        assert client.get(client.enqueue("a", "€")).payload == "€"
    for name in ("IntervalStyle", "DateStyle", "standard_conforming_strings", "search_path"):
        assert run(pooled, f"show {name}") == run(dsn, f"show {name}")


def test_a_callers_connection_may_have_any_settings_and_keeps_them(client, dsn):
    change_settings(dsn)
    moment = datetime(2040, 2, 3, 4, 5, 6, 789, UTC)
    with psycopg.connect(dsn) as connection:
        before = [connection.execute(f"show {name}").fetchone() for name in SETTINGS]
        options = {"connection": connection, "meta": {"a": "\\"}, "owner": "ñ\\"}
        first = client.enqueue("a", "ñ\\", run_at=moment, **options)
        second = client.enqueue("a", delay="200d", after=[first], **options)
        connection.execute(
            f"select {API_CALLS['put_schedule']} from (values ('a', 'b')) v(one, other)"
        )
        assert [connection.execute(f"show {name}").fetchone() for name in SETTINGS] == before
    first, second = client.get(first), client.get(second)
    assert (first.payload, first.owner, first.run_at) == ("ñ\\", "ñ\\", moment)
    assert second.run_at - second.created_at == timedelta(days=200)
