"""The queue works, and stays closed to strangers, however its database was copied."""

from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import queued
from queued.devdb import PrivatePostgres
from queued.store.admin import tokens
from tests.store.test_integrity import dump, restore
from tests.store.test_upgrades import FUNCTIONS, new_role, run
from tests.support.app import App
from tests.support.database import API_CALLS, install_schema
from tests.support.waiting import eventually

DEBOUNCE = "select queued.enqueue('echo', '{}', debounce_key => 'k', delay => '1h')"


def new_reader(dsn):
    """A role that may read everything, and so has the use of every schema."""
    role = new_role(dsn)
    run(dsn, f"grant pg_read_all_data to {role}")
    return role


def assert_refused(dsn, role):
    with psycopg.connect(dsn, autocommit=True) as connection:
        connection.execute(f"set role {role}")
        for name, call in API_CALLS.items():
            if name != "bare_key":
                with pytest.raises(psycopg.errors.InsufficientPrivilege):
                    connection.execute(f"select {call} from (values ('a', 'b')) v(one, other)")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        run(make_conninfo(dsn, user=role), "select queued.enqueue('a')")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        run(
            make_conninfo(dsn, user=role),
            "create temp table mine (name text); create trigger t after insert on mine"
            " for each row execute function queued.wake_at_commit(); insert into mine values ('')",
        )


@pytest.mark.parametrize("options", [["--no-acl"], ["--no-acl", "--no-owner"]])
def test_a_restore_without_privileges_opens_nothing(dsn, empty_dsn, tmp_path, options):
    reader, producer, owner = new_reader(dsn), new_role(dsn), new_role(dsn)
    run(dsn, f"select queued.grant_to('{producer}')")
    [[database]] = run(empty_dsn, "select current_database()")
    run(empty_dsn, f"grant create on database {database} to {owner}")
    copy = make_conninfo(empty_dsn, user=owner) if "--no-owner" in options else empty_dsn
    restore(dump(dsn, tmp_path / "dump"), copy, *options)

    assert_refused(empty_dsn, reader)
    assert run(copy, "select queued.enqueue('a')") == [(1,)]
    run(copy, f"select queued.grant_to('{producer}')")
    as_producer = make_conninfo(copy, user=producer)
    assert run(as_producer, "select queued.cancel(queued.enqueue('a'))") == [(True,)]
    assert_refused(empty_dsn, reader)

    with App(tmp_path / "app", copy) as app:
        app.configure("echo")
        assert "open to every role" in app.cli("doctor").stdout
        assert "Repaired: " in app.cli("migrate").stdout
    assert run(copy, FUNCTIONS) == run(dsn, FUNCTIONS)
    assert_refused(empty_dsn, reader)
    assert run(as_producer, "select queued.cancel(queued.enqueue('a'))") == [(True,)]


def test_a_grant_to_public_that_was_meant_is_kept(dsn, sql):
    sql("grant execute on function queued.enqueue, queued.submit to public")
    sql("update queued.schema_digest set digest = 'of another release'")
    install_schema(dsn)
    assert run(make_conninfo(dsn, user=new_reader(dsn)), "select queued.enqueue('a')") == [(1,)]


def test_a_grant_is_enough_where_public_may_call_nothing(dsn, sql):
    role = new_role(dsn)
    sql("revoke execute on all functions in schema queued from public")
    sql(f"select queued.grant_to('{role}')")
    with queued.Client(make_conninfo(dsn, user=role)) as client:
        [[job_id]] = run(make_conninfo(dsn, user=role), "select queued.enqueue('a')")
        assert client.get(job_id).name == "a"


def create_token(dsn, name):
    with queued.Client(dsn) as client:
        client.session.perform(tokens.create(name, tokens.Role.OPERATOR))


def test_a_logical_replica_takes_over(tmp_path):
    settings = {"fsync": "off", "wal_level": "logical", "wal_retrieve_retry_interval": "50ms"}
    # The server connects to itself, and may run as a user who cannot enter pytest's folders.
    with TemporaryDirectory() as folder, PrivatePostgres(Path(folder), settings) as server:
        Path(folder).chmod(0o711)
        primary, replica = server.dsn, make_conninfo(server.dsn, dbname="replica")
        install_schema(primary)
        run(primary, "create database replica")
        restore(dump(primary, tmp_path / "dump"), replica, "--schema-only")
        run(primary, "create publication everything for all tables")
        run(primary, "select pg_create_logical_replication_slot('copy', 'pgoutput')")
        for name in ("first", "second"):
            create_token(primary, name)
        for number in range(10):
            run(primary, DEBOUNCE.format(number))
        run(
            replica,
            f"create subscription copy connection $${primary}$$ publication everything"
            " with (create_slot = false)",
        )
        eventually(lambda: not run(replica, "select from pg_subscription_rel where srsubstate<'r'"))
        run(replica, "drop subscription copy")

        serializable = "set default_transaction_isolation = serializable"
        with psycopg.connect(replica, autocommit=True) as connection:
            connection.execute(serializable)
            assert connection.execute("select queued.enqueue('echo')").fetchone()[0] > 1
        run(replica, DEBOUNCE.format('"newest"').replace("1h", "0"))
        create_token(replica, "third")
        with App(tmp_path / "app", replica) as app:
            app.configure("echo")
            assert app.cli("run", "--once").returncode == 0
        assert run(replica, "select result from queued.jobs order by id") == [("newest",), ({},)]
        names = run(replica, "select name from queued.token order by id")
        assert names == [("first",), ("second",), ("third",)]


def test_every_table_can_be_published(sql):
    assert not sql(
        "select relname::text from pg_class c where relnamespace = 'queued'::regnamespace"
        " and relkind = 'r' and relpersistence = 'p' and relreplident = 'd'"
        " and not exists (select from pg_index where indrelid = c.oid and indisprimary)"
    )


@pytest.mark.parametrize("level", ["read committed", "serializable"])
def test_debouncing_survives_a_sequence_that_was_copied_early(client, sql, level):
    [[job_id]] = sql(DEBOUNCE.format(0))
    for number in range(10):
        sql(DEBOUNCE.format(number))
    sql("select setval('queued.job_id', %s)", job_id)
    sql(f"set default_transaction_isolation = '{level}'")
    sql(DEBOUNCE.format('"newest"'))
    assert client.get(job_id).payload == "newest"


def test_a_daemon_moves_the_sequence_on_for_serializable_producers(app, client, sql):
    ids = client.enqueue_many("unserved", [{}] * 3)
    sql("select setval('queued.job_id', 1)")
    app.run("echo")
    sql("set default_transaction_isolation = serializable")
    assert sql("select queued.enqueue('a') > %s", max(ids)) == [(True,)]


def test_a_sequence_that_is_far_behind_catches_up(client, sql):
    sql("select setval('queued.job_id', 1000000000000)")
    last = client.enqueue("a")
    sql("alter sequence queued.job_id restart")
    assert client.enqueue("a") == last + 1
