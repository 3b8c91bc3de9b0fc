"""The work for a large group of jobs is linear, even with plans that were made for empty tables.

Work is counted in pages read, which does not depend on the machine.
"""

import pytest

import queued
from tests.support.stages import claim_all, finish, unblock_all

JOBS = 6000
MAX_PAGES_PER_JOB = 40  # from any one table or index


def run_all(sql, state="completed"):
    unblock_all(sql)
    claim_all(sql)
    for [ids] in sql("select ids from queued.claimed"):
        finish(sql, ids, state)
    unblock_all(sql)


def enqueue_many(sql, count, after=None):
    submit = "select queued.submit('a', array_fill('0'::text, array[%s::int]), after => %s::int8[])"
    return sql(submit, count, after)[0][0]


def many_parents(sql, count):
    enqueue_many(sql, 1, after=enqueue_many(sql, count))
    run_all(sql)
    run_all(sql)


def many_children(sql, count):
    enqueue_many(sql, count, after=enqueue_many(sql, 1))
    run_all(sql)
    run_all(sql)


def many_cancelled_children(sql, count):
    enqueue_many(sql, count, after=enqueue_many(sql, 1))
    run_all(sql, "failed")


def many_pairs(sql, count):
    sql(
        "select count(queued.enqueue('a', after => array[parent])) from unnest(%s::int8[]) parent",
        enqueue_many(sql, count // 2),
    )
    run_all(sql)
    run_all(sql)


def many_keys(sql, count):
    sql(
        "select count(queued.enqueue('a', serial_key => (n / 2)::text, unique_key => n::text))"
        " from generate_series(0, %s - 1) n",
        count,
    )
    run_all(sql)
    run_all(sql)


def many_returned(sql, count):
    enqueue_many(sql, count)
    claim_all(sql)
    sql(
        "select count(*) from queued.record_attempts((select json_agg(json_build_object('id', id,"
        " 'claim', token, 'state', 'pending', 'outcome', 'stopped', 'refund', true,"
        " 'isolate', false)) from queued.claimed, unnest(ids) id))"
    )
    run_all(sql)


def expire_all(sql):
    for state in ("failed", "cancelled", "completed", "completed"):
        after_id = 0
        while after_id is not None:
            [[after_id]] = sql("select queued.expire(%s, '-1h', %s, 2000)", state, after_id)


def pages_read(sql):
    """Returns the highest count of this transaction, and the table or index that has it."""
    return sql(
        "select pg_stat_get_xact_blocks_fetched(oid), relname from pg_class"
        " where relnamespace = 'queued'::regnamespace order by 1 desc limit 1"
    )[0]


@pytest.mark.parametrize(
    "work",
    [many_parents, many_children, many_cancelled_children, many_pairs, many_keys, many_returned],
)
def test_a_large_group_runs_and_expires_with_bounded_work_for_each_job(sql, work):
    # The second round makes plans for tables that have pages and no rows, and the third uses them.
    for count in (2000, 2, JOBS):
        if count == 2:
            sql("vacuum (analyze, truncate false)")
        sql("begin")
        work(sql, count)
        assert sql("select count(*) from queued.outcome")[0][0] >= count
        expire_all(sql)
        assert sql("select count(*) from queued.job") == [(0,)]
        pages, relation = pages_read(sql)
        assert pages < MAX_PAGES_PER_JOB * JOBS, relation
        sql("commit")


@pytest.mark.parametrize("others_between", [0, 30])
def test_a_group_is_counted_in_every_state_however_far_apart_its_ids_lie(
    sql, client, others_between
):
    def add(**options):
        enqueue_many(sql, others_between)
        return client.enqueue("b", group_key="g", **options)

    completed, failed, retried, _running, stopping = (add() for _ in range(5))
    claim_all(sql)
    finish(sql, [completed], "completed")
    finish(sql, [failed, retried], "failed")
    client.retry(retried)
    client.cancel(stopping)
    client.cancel(add())
    client.as_owner("user:1").enqueue("b", group_key="g")
    counts = client.group("g").counts()
    assert counts == dict.fromkeys(queued.State, 1)
    assert sum(client.as_owner("user:1").group("g").counts().values()) == 1
