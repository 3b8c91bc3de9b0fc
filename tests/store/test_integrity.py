"""A damaged or replaced schema is noticed, and a wound-back id sequence does no harm."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

import queued
from queued.devdb.programs import find_programs
from queued.store.admin import integrity
from queued.store.driver.statement import Statement
from tests.store.test_upgrades import MANIFEST, run
from tests.support.database import install_schema

WIND_BACK = "alter sequence queued.job_id restart"


def damage(dsn, schema="queued"):
    with queued.Client(dsn, schema=schema) as client:
        return client.session.perform(integrity.damage())


def dump(dsn, path):
    subprocess.run([find_programs() / "pg_dump", "-Fc", "-f", path, dsn], check=True)
    return path


def restore(path, dsn, *options, check=True):
    subprocess.run([find_programs() / "pg_restore", "-d", dsn, *options, path], check=check)


def test_a_restore_is_damage_until_it_has_finished(dsn, empty_dsn, tmp_path):
    backup = dump(dsn, tmp_path / "dump")
    assert damage(empty_dsn) == ["the table schema_manifest is missing"]
    restore(backup, empty_dsn, "--section=pre-data")
    assert damage(empty_dsn) == ["the table schema_manifest is empty"]
    restore(backup, empty_dsn, "--section=data")
    assert "the constraint pending.pending_pkey is missing" in damage(empty_dsn)
    restore(backup, empty_dsn, "--section=post-data")
    assert damage(empty_dsn) == []


def test_a_restore_changes_the_identity_and_waits_for_a_check(dsn, client, sql, tmp_path):
    def check():
        identity = client.session.perform(integrity.identity())
        return integrity.guarded(Statement("select true"), identity).sql

    before = check()
    with psycopg.connect(dsn) as transaction:
        assert transaction.execute(before).fetchone() == (True,)
        with pytest.raises(psycopg.errors.LockNotAvailable):
            run(dsn, "set lock_timeout = 1; drop table queued.migration")
    restore(dump(dsn, tmp_path / "dump"), dsn, "--clean")
    with pytest.raises(psycopg.errors.UndefinedTable, match="was replaced"):
        sql(before)
    assert sql(check()) == [(True,)]


@pytest.mark.parametrize("schema", ["queued", "my_queued"])
def test_migrate_repairs_everything_but_a_lost_table(empty_dsn, schema):
    def sql(statement):
        return run(empty_dsn, statement.replace("queued.", f"{schema}."))

    install_schema(empty_dsn, schema)
    manifest = sql(MANIFEST)
    sql(
        "drop index queued.pending_ready; drop view queued.jobs; drop function queued.promote;"
        "alter table queued.token drop constraint token_pkey cascade;"
        "alter table queued.pending disable trigger has_one_stage;"
        "drop trigger stays_final on queued.outcome;"
        "update pg_index set indisvalid = false where indexrelid = 'queued.job_owner'::regclass"
    )
    assert sorted(damage(empty_dsn, schema)) == [
        "the constraint sign_in.sign_in_token_id_fkey is missing",
        "the constraint token.token_pkey is missing",
        "the function promote(int4) is missing",
        "the index job_owner is invalid",
        "the index pending_ready is missing",
        "the trigger outcome.stays_final is missing",
        "the trigger pending.has_one_stage is disabled",
        "the view jobs is missing",
    ]
    for harm in ("select", "delete from queued.schema_manifest"):
        sql(harm)
        install_schema(empty_dsn, schema)
        assert (damage(empty_dsn, schema), sql(MANIFEST)) == ([], manifest)
    sql("drop table queued.pause")
    with pytest.raises(queued.SchemaError, match="the table pause is missing.*backup"):
        install_schema(empty_dsn, schema)


def test_a_backup_of_schema_1_restored_over_a_later_schema_can_be_upgraded(
    dsn, empty_dsn, tmp_path, released
):
    run(empty_dsn, released.schema)
    run(empty_dsn, "select queued.enqueue('in the backup')")
    run(dsn, "select queued.enqueue('replaced')")
    for each in (dsn, empty_dsn):
        run(each, "insert into queued.throttle values ('limited')")
    manifest = run(dsn, MANIFEST)
    # It cannot drop the schema, which still holds the later objects, and reports that.
    restore(dump(empty_dsn, tmp_path / "dump"), dsn, "--clean", check=False)
    assert install_schema(dsn) == 1
    assert damage(dsn) == []
    assert run(dsn, MANIFEST) == manifest
    assert run(dsn, "select name from queued.jobs") == [("in the backup",)]


@pytest.mark.parametrize("options", [{}, {"unique_key": "k"}])
@pytest.mark.parametrize("is_finished", [False, True])
def test_ids_go_on_after_the_sequence_is_wound_back(client, sql, options, is_finished):
    ids = client.enqueue_many("a", [{}] * 3)
    for job_id in ids if is_finished else ():
        client.cancel(job_id)
    sql(WIND_BACK)
    assert client.enqueue("a", **options) > max(ids)


def test_concurrent_producers_move_the_sequence_on_once(dsn, client, sql):
    def enqueue(_):
        return client.enqueue("a")

    ids = client.enqueue_many("a", [{}] * 50)
    with ThreadPoolExecutor(8) as threads:
        for _ in range(10):
            sql("select queued.cancel_many(%s)", ids)
            sql(WIND_BACK)
            new_ids = list(threads.map(enqueue, range(16)))
            assert min(new_ids) > max(ids) and len(set(new_ids)) == 16
            ids = new_ids
    sql(WIND_BACK)
    with psycopg.connect(dsn) as transaction:
        client.enqueue("a", connection=transaction)
        assert not sql(
            "select from pg_locks where locktype = 'advisory' and pid = %s",
            transaction.info.backend_pid,
        )


def test_serializable_producers_do_not_abort_each_other(dsn, client):
    with psycopg.connect(dsn) as first, psycopg.connect(dsn) as second:
        first.isolation_level = second.isolation_level = psycopg.IsolationLevel.SERIALIZABLE
        for transaction in (first, second, first, second):
            client.enqueue("a", connection=transaction)
    assert len(client.jobs()) == 4
