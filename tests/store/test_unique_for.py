"""With unique_for, a completed job keeps its unique key."""

from datetime import timedelta
from itertools import pairwise

import psycopg
import pytest

from queued import InvalidValue, Job, WrongState
from queued.store.queue import bulk, time_travel
from tests.store.test_retention import expire, run
from tests.support.stages import add_daemon, claim_all, finish, unblock_all

WEEK = {"unique_key": "k", "unique_for": "7d"}
COMPLETED_WITH_KEYS = """
set local session_replication_role = replica;
with stored as (
    insert into queued.job (id, created_at, run_at, priority, name, payload, unique_key,
        unique_until)
    select nextval('queued.job_id'), now(), now(), 0, 'a', '{{}}', chr(31) || md5(n::text),
        now() + '7 days' from generate_series(1, {jobs}) n returning id, unique_key
), keys as (insert into queued.job_key select id, true, false, 'a', unique_key from stored)
insert into queued.outcome (id, finished_at, state, counts_attempt, name)
select id, now(), 'completed', true, 'a' from stored"""


def advance(client, **duration):
    client.session.perform(time_travel.advance(timedelta(**duration)))


def ended(client, sql, state="completed", payload=1, **options):
    job_id = client.enqueue("a", payload, **WEEK | options)
    run(sql, job_id, state)
    return job_id


def test_the_key_is_taken_until_the_time_from_the_first_enqueue_ends(client, sql):
    first = ended(client, sql)
    job = client.get(first)
    assert job.unique_until - job.created_at == timedelta(days=7)
    assert Job.from_dict(job.to_dict()) == job
    advance(client, days=6)
    assert client.enqueue("a", **WEEK) == client.enqueue("a", unique_key="k") == first
    assert client.enqueue("a", after=[client.enqueue("b")], **WEEK) == first
    assert first not in (client.enqueue("b", **WEEK), client.as_owner("ana").enqueue("a", **WEEK))
    advance(client, days=1)
    second = ended(client, sql)
    assert client.enqueue("a", **WEEK) == second != first
    assert sql("select from queued.job_key where job_id = %s", first) == []


@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
def test_it_is_taken_at_stricter_isolation_levels(client, sql, dsn, level):
    first = ended(client, sql)
    with psycopg.connect(dsn) as transaction:
        transaction.execute(f"set transaction isolation level {level}")
        assert client.enqueue("a", connection=transaction, **WEEK) == first


def test_a_failure_or_a_cancellation_frees_it_and_a_retry_takes_it_again(client, sql):
    client.cancel(cancelled := client.enqueue("a", **WEEK))
    failed = ended(client, sql, "failed")
    assert failed != cancelled
    run(sql, retry := client.retry(failed), "completed")
    assert client.enqueue("a", **WEEK) == retry
    assert client.get(retry).unique_until == client.get(failed).unique_until


def test_a_retry_does_not_repeat_what_a_later_job_has_completed(client, sql):
    same, other = ended(client, sql, "failed"), ended(client, sql, "failed", payload=2)
    completed = ended(client, sql)
    assert client.retry(same) == completed
    with pytest.raises(WrongState, match="another payload"):
        client.retry(other)


def test_a_dependant_that_comes_back_does_not_repeat_it_either(client, sql):
    parent = client.enqueue("b")
    dependant = client.enqueue("a", 1, after=[parent], **WEEK)
    run(sql, parent, "failed")
    completed = ended(client, sql)
    client.retry(parent)
    unblock_all(sql)
    assert client.get(dependant).retried_as == completed


def test_a_chain_of_successors_goes_on_and_leaves_one_row(client, sql):
    chain = [client.enqueue("a", **WEEK)]
    successor = """select queued.submit(
        'a', '{1}', unique_key => 'k', unique_for => '7d', caller => %s)"""
    for _ in range(3):
        claim_all(sql)
        chain += sql(successor, chain[-1])[0][0]
        finish(sql, chain[-2:-1], "completed")
        unblock_all(sql)
    run(sql, chain[3], "failed")
    assert sql("select job_id from queued.job_key") == [(chain[2],)]
    assert client.enqueue("a", **WEEK) == chain[2]
    assert client.retry(chain[3]) not in chain


def test_overlapping_transactions_cause_no_second_run(client, sql, dsn):
    add_daemon(sql)
    first = client.enqueue("a", **WEEK)
    sql("update queued.pending set due_at = due_at - interval '1h'")
    with psycopg.connect(dsn) as transaction:
        assert client.enqueue("a", connection=transaction, **WEEK) == first
        assert client.enqueue("a", **WEEK) == first
    claim_all(sql)
    unblock_all(sql)
    assert [job.id for job in client.jobs()] == [first]


def test_retention_keeps_the_job_until_the_time_ends_and_a_purge_does_not(client, sql):
    kept, purged = ended(client, sql), ended(client, sql, unique_key="p")
    ended(client, sql, "failed", unique_key="f")
    assert expire(sql, "failed", "completed") == [kept, purged]
    assert client.session.perform(bulk.purge([purged])) == 1
    assert ended(client, sql, unique_key="p") != purged
    advance(client, days=7)
    assert expire(sql, "completed") == sql("select from queued.job_key") == []


def test_it_needs_a_unique_key_and_a_duration(client, sql):
    with pytest.raises(InvalidValue, match="unique_for needs a unique_key"):
        client.enqueue("a", debounce_key="d", unique_for="1h")
    with pytest.raises(psycopg.Error, match="unique_for needs a unique_key"):
        sql("select queued.enqueue('a', unique_for => '1h')")
    with pytest.raises(psycopg.Error, match="unique_for must be from zero"):
        sql("select queued.enqueue('a', unique_key => 'k', unique_for => '-1h')")


def blocks_for_a_job(dsn, key):
    """The blocks that are read to store a job, to finish it, and to enqueue its key again."""
    blocks = """select sum(pg_stat_get_xact_blocks_fetched(oid))::integer from pg_class
        where relnamespace = 'queued'::regnamespace"""
    enqueue = f"select queued.enqueue('a', unique_key => '{key}', unique_for => '7d')"
    with psycopg.connect(dsn) as connection:

        def sql(query, *params):
            cursor = connection.execute(query, params or None)
            return cursor.description and cursor.fetchall()

        counts = sql(blocks)
        [[job_id]] = sql(enqueue)
        counts += sql(blocks)
        run(sql, job_id, "completed")
        counts += sql(blocks)
        assert sql(enqueue) == [(job_id,)]
        counts += sql(blocks)
    return [after - before for [before], [after] in pairwise(counts)]


@pytest.mark.parametrize("jobs", [50_000, pytest.param(2_000_000, marks=pytest.mark.slow)])
def test_lasting_keys_add_little_to_what_a_job_reads(dsn, jobs):
    with psycopg.connect(dsn) as connection:
        connection.execute(COMPLETED_WITH_KEYS.format(jobs=jobs))
    counts = blocks_for_a_job(dsn, "k")
    assert all(0 < count < 250 for count in counts), counts


def test_a_job_reads_the_same_inside_a_transaction(client, sql, dsn):
    job_id = client.enqueue("work", unique_key="k", unique_for="1h")
    with psycopg.connect(dsn) as connection:
        inside = client.cancel(job_id, connection=connection)
    assert [(inside.unique_until,)] == sql("select unique_until from queued.jobs")
