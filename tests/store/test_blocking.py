"""Only the first blocked job of a call is rechecked. The others must not be forgotten."""

import psycopg
import pytest

from tests.support.stages import claim_all, finish, give_back, unblock_all


def ready(sql):
    unblock_all(sql)
    rows = sql("select id from queued.pending where wait_state = 'ready' order by id")
    return [job_id for [job_id] in rows]


@pytest.mark.parametrize("serial_key", [None, "k"])
@pytest.mark.parametrize("ends", ["before the call", "before the commit", "after the commit"])
@pytest.mark.parametrize("state", ["completed", "failed"])
def test_the_others_go_on_when_the_first_is_cancelled(client, dsn, sql, serial_key, ends, state):
    def end_parent(now):
        if now == ends:
            finish(sql, [parent], state)
        unblock_all(sql)

    parent = client.enqueue("a")
    claim_all(sql)
    end_parent("before the call")
    with psycopg.connect(dsn) as transaction:
        first, *others = client.enqueue_many(
            "a", [1, 2, 3], after=[parent], serial_key=serial_key, connection=transaction
        )
        transaction.execute("select queued.cancel(%s)", [first])
        end_parent("before the commit")
    unblock_all(sql)
    end_parent("after the commit")
    if state == "failed":
        assert {client.get(job_id).state for job_id in others} == {"cancelled"}
    else:
        assert ready(sql) == (others[:1] if serial_key else others)


def test_an_old_snapshot_cannot_enqueue_the_key_of_a_job_that_has_started_since(client, dsn, sql):
    client.enqueue("a", unique_key="k")
    with psycopg.connect(dsn) as transaction:
        transaction.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        transaction.execute("select 1")
        claim_all(sql)
        with pytest.raises(psycopg.errors.SerializationFailure):
            transaction.execute("select queued.enqueue('a', unique_key => 'k')")


def test_a_cancellation_fails_if_its_snapshot_missed_the_return_of_the_job(client, sql, dsn):
    returned = client.enqueue("work")
    running = client.enqueue("work")
    claim_all(sql)
    with psycopg.connect(dsn) as transaction:
        transaction.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        transaction.execute("select count(*) from queued.jobs")
        give_back(sql)
        with pytest.raises(psycopg.errors.SerializationFailure):
            transaction.execute("select queued.cancel(%s)", [returned])
        transaction.rollback()
        transaction.execute("select queued.cancel(%s), queued.cancel(%s)", [returned, running])
    assert [job.state for job in client.jobs()] == ["cancel_requested", "cancelled"]
