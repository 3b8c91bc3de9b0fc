"""What retention keeps for the sake of other jobs, and what it reads."""

import psycopg

from tests.support.stages import claim_all, finish, unblock_all


def run(sql, job_id, state):
    unblock_all(sql)
    claim_all(sql)
    finish(sql, [job_id], state)
    unblock_all(sql)


def expire(sql, *states):
    for state in states:
        sql("select queued.expire(%s, '0', 0, 1000)", state)
    return [job_id for [job_id] in sql("select id from queued.jobs order by id")]


def chain_that_fails_at_its_second_job(client, sql):
    chain = [client.enqueue("a")]
    for _ in range(3):
        chain.append(client.enqueue("a", after=chain[-1:]))
    run(sql, chain[0], "completed")
    run(sql, chain[1], "failed")
    return chain


def test_a_chain_can_be_retried_for_as_long_as_its_failure_is_kept(client, sql):
    chain = chain_that_fails_at_its_second_job(client, sql)
    client.cancel(client.enqueue("unrelated"))
    assert expire(sql, "completed", "cancelled", "cancelled") == chain
    for retry in [client.retry(job_id) for job_id in chain[1:]]:
        run(sql, retry, "completed")
    assert len(client.jobs(state="completed")) == 4


def test_a_chain_expires_after_its_failure(client, sql):
    chain_that_fails_at_its_second_job(client, sql)
    assert expire(sql, "failed", "cancelled", "cancelled", "completed") == []


def test_a_parent_is_kept_for_a_dependant_that_is_not_committed_yet(client, dsn, sql):
    parent = client.enqueue("a")
    run(sql, parent, "completed")
    with psycopg.connect(dsn) as transaction:
        child = client.enqueue("a", after=[parent], connection=transaction)
        assert expire(sql, "completed") == [parent]
    assert expire(sql, "completed") == [parent, child]
    run(sql, child, "completed")
    assert expire(sql, "completed") == []


def test_a_batch_reads_only_its_own_jobs_without_table_statistics(client, dsn):
    with psycopg.connect(dsn) as connection:  # One transaction, so that nothing is analyzed.
        connection.execute("""
            set local session_replication_role = replica;
            insert into queued.job (id, created_at, run_at, priority, name, payload)
            select n, '2020-01-01', '2020-01-01', 0, 'a', '{}' from generate_series(1, 10000) n;
            insert into queued.outcome (id, finished_at, state, counts_attempt, name)
            select id, run_at, 'completed', true, name from queued.job;
            set local session_replication_role = origin""")
        rows_read = """select sum(pg_stat_get_xact_tuples_returned(oid)) from pg_class
            where relnamespace = 'queued'::regnamespace"""
        [before] = connection.execute(rows_read).fetchone()
        connection.execute("select queued.expire('completed', '7 days', 0, 100)")
        [after] = connection.execute(rows_read).fetchone()
        assert connection.execute("select min(id) from queued.job").fetchone() == (101,)
    assert 100 <= after - before < 2000
