"""What retention keeps for the sake of other jobs."""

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
