"""Dependants, groups, keys and retention follow a job through its retries and replacements."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psycopg
import pytest

from queued.store.queue import maintenance, time_travel
from tests.store.test_retention import expire
from tests.support.stages import claim_all, finish, unblock_all
from tests.support.waiting import eventually


@pytest.fixture
def start(sql):
    """Claims every job that can start, and returns the ids of all running jobs."""

    def start():
        unblock_all(sql)
        sql("select queued.promote(1000)")
        claim_all(sql)
        return sorted(job_id for [job_id] in sql("select unnest(ids) from queued.claimed"))

    return start


@pytest.fixture
def end(sql, start):
    def end(job_id, state="completed"):
        assert job_id in start()
        finish(sql, [job_id], state)
        unblock_all(sql)

    return end


def latest(client, job_id):
    job = client.get(job_id)
    return latest(client, job.retried_as) if job.retried_as else job


def test_a_dependant_comes_back_with_its_time_and_its_expiry(client, sql, start, end):
    parent = client.enqueue("a")
    later = client.enqueue("a", after=[parent], delay="30d")
    brief = client.enqueue("a", after=[parent], expires="1h")
    end(parent, "failed")
    sql("update queued.job set expires_at = expires_at - interval '2h'")
    end(client.retry(parent))
    client.session.perform(maintenance.cancel_expired(10))
    assert start() == []
    assert latest(client, later).state == "pending"
    assert latest(client, later).run_at == client.get(later).run_at
    assert "expired" in latest(client, brief).message


@pytest.mark.parametrize("other_has_ended", [False, True])
def test_waiting_dependants_follow_a_retry(client, sql, start, end, other_has_ended):
    pages = client.enqueue_many("page", [0, 1])
    assemble = client.enqueue("a", after=pages)
    apologise = client.enqueue("a", after=pages, run_if="any_failed")
    tidy = client.enqueue("a", after=pages, run_if="all_finished")
    end(pages[0], "failed")
    if other_has_ended:
        end(pages[1])
    retry = client.retry(pages[0])
    if not other_has_ended:
        end(pages[1])
    assert start() == [retry]
    assert client.get(tidy).percent == 50
    end(retry)
    assert start() == [tidy, latest(client, assemble).id]
    assert client.get(apologise).state == "cancelled"


def test_no_job_stands_in_for_one_that_has_parents(client, start, end):
    export = client.enqueue("export")
    index = client.enqueue("index", after=[export], unique_key="k")
    mail = client.enqueue("mail", after=[index])
    end(export, "failed")
    other = client.enqueue("index", unique_key="k")
    retry = client.retry(export)
    end(other)
    end(retry, "failed")
    assert start() == []
    assert latest(client, mail).state == "cancelled"
    end(client.retry(retry))
    end(latest(client, index).id)
    assert start() == [latest(client, mail).id]


def test_an_enqueue_with_parents_gets_only_a_job_with_those_parents(client, start, end):
    exports = client.enqueue_many("export", [0, 1])
    plain = client.enqueue("index", unique_key="k")
    ids = [client.enqueue("index", after=[each], unique_key="k") for each in exports * 2]
    assert ids[:2] == ids[2:] and len({plain, *ids}) == 3
    for export in exports:
        end(export)
    for job_id in (plain, *ids[:2]):
        assert start() == [job_id]
        end(job_id)


def test_a_dependant_that_commits_after_the_retry_follows_it(client, dsn, start, end):
    parent = client.enqueue("a")
    with psycopg.connect(dsn) as transaction:
        child = client.enqueue("a", after=[parent], connection=transaction)
        end(parent, "failed")
        retry = client.retry(parent)
    assert start() == [retry]
    end(retry)
    assert start() == [child]


@pytest.mark.parametrize("key", ["serial_key", "unique_key"])
def test_a_retry_does_not_wait_behind_its_own_dependant(client, start, end, key):
    parent = client.enqueue("a", **{key: "k"})
    child = client.enqueue("a", after=[parent], run_if="all_finished", delay="1h", **{key: "k"})
    end(parent, "failed")
    end(client.retry(parent))
    client.session.perform(time_travel.advance(timedelta(hours=1)))
    assert start() == [child]


def test_parents_may_be_retried_further_apart_than_the_retention(client, sql, start, end):
    parents = client.enqueue_many("a", [0, 1])
    child = client.enqueue("a", after=parents)
    for parent in parents:
        end(parent, "failed")
    end(client.retry(parents[0]))
    sql("update queued.outcome set finished_at = now() + '1h' where id = %s", parents[1])
    assert parents[0] not in expire(sql, "failed", "cancelled", "completed")
    end(client.retry(parents[1]))
    end(latest(client, child).id)
    sql("update queued.outcome set finished_at = now()")
    assert expire(sql, "failed", "cancelled", "completed") == []
    assert sql("select from queued.job_identity union all select from queued.latest_job") == []


def test_a_member_counts_when_an_outside_job_does_its_work(client, end):
    member = client.enqueue("a", unique_key="k", group_key="g")
    end(member, "failed")
    outside = client.enqueue("a", unique_key="k")
    group = client.group("g")
    assert group.retry() == 1
    assert (client.get(member).retried_as, group.counts()["pending"]) == (outside, 1)
    end(outside, "failed")
    assert group.wait(5)["failed"] == group.retry() == 1
    end(latest(client, member).id)
    assert sum(group.wait(5).values()) == group.counts()["completed"] == 1


def test_the_newest_payload_is_the_last_to_run(client, dsn, start, end):
    with psycopg.connect(dsn) as transaction:
        late = client.enqueue("a", "older", debounce_key="k", connection=transaction)
        end(client.enqueue("a", "newer", debounce_key="k"))
    assert start() == [late]
    assert client.get(late).payload == "newer"


def test_the_retry_of_an_older_payload_is_merged_into_the_newer_run(client, start, end):
    end(older := client.enqueue("a", 1, debounce_key="k"), "failed")
    child = client.enqueue("b", after=[older])
    end(newer := client.enqueue("a", 2, debounce_key="k"))
    assert client.retry(older) == newer
    assert start() == [client.get(child).retried_as]


@pytest.mark.parametrize("lock", ["select queued.cancel(%s)", "select from queued.pending"])
def test_an_expired_key_is_free_although_its_job_is_locked(client, dsn, start, lock):
    expired = client.enqueue("a", unique_key="k", expires="0s")
    with psycopg.connect(dsn) as transaction:
        transaction.execute(lock if "%" in lock else f"{lock} where id = %s for update", [expired])
        new = client.enqueue("a", unique_key="k")
        assert client.get(new).id > expired
        transaction.rollback()


def test_cancelling_a_group_gives_way_to_an_application(client, dsn):
    for key in "ab":
        client.enqueue("a", unique_key=key, group_key="g")
    with ThreadPoolExecutor() as threads, psycopg.connect(dsn) as transaction:
        transaction.execute("set deadlock_timeout = '300ms'")
        client.enqueue("a", unique_key="b", connection=transaction)
        cancelling = threads.submit(client.group("g").cancel)
        waiters = "select from pg_locks where pg_backend_pid() = any(pg_blocking_pids(pid))"
        eventually(lambda: transaction.execute(waiters).rowcount, "the cancellation to wait")
        client.enqueue("a", unique_key="a", connection=transaction)
    assert cancelling.result() == 2


def test_a_cancelled_chain_goes_in_one_sweep(client, sql):
    chain = [client.enqueue("a")]
    for _ in range(300):
        chain.append(client.enqueue("a", after=chain[-1:]))
    client.cancel(chain[0])
    unblock_all(sql)
    assert len(client.jobs(state="cancelled", limit=1000)) == 301
    assert expire(sql, "cancelled") == []


def test_a_run_is_remembered_although_a_newer_job_was_waiting(client, start, end):
    end(older := client.enqueue("a", 1, debounce_key="k"), "failed")
    newer = client.enqueue("a", 2, debounce_key="k")
    start()
    newest = client.enqueue("a", 3, debounce_key="k")
    end(newer)
    client.cancel(newest)
    assert client.retry(older) == newer


def test_retention_does_not_wait_for_a_transaction_that_took_a_key_over(client, dsn, sql, end):
    end(done := client.enqueue("a", debounce_key="k"))
    sql("set lock_timeout = '1s'")
    with psycopg.connect(dsn) as transaction:
        new = client.enqueue("a", debounce_key="k", connection=transaction)
        assert expire(sql, "completed") == [done]
    assert expire(sql, "completed") == [new]


def test_a_dependant_follows_a_retry_while_it_waits_for_its_turn(client, end):
    client.enqueue("a", serial_key="k", delay="30d")
    parent = client.enqueue("a")
    apology = client.enqueue("a", after=[parent], run_if="any_failed", serial_key="k")
    end(parent, "failed")
    end(client.retry(parent))
    assert client.get(apology).state == "cancelled"


def test_a_retried_dependant_with_steps_waits_for_its_parents_retry(client, sql, start, end):
    parent = client.enqueue("a")
    child = client.enqueue("a", after=[parent], run_if="all_finished")
    end(parent, "failed")
    step = "insert into queued.step (job_id, stored_at, number, name, result)"
    sql(f"{step} values (%s, now(), 0, 'one', '1')", child)
    end(child, "failed")
    client.retry(child)
    unblock_all(sql)
    retry = client.retry(parent)
    assert start() == [retry]


def test_a_fresh_retry_knows_its_own_dependant_after_a_purge(client, sql, start, end):
    parent = client.enqueue("a")
    child = client.enqueue("a", after=[parent])
    sql("select queued.step_enqueue_ids(%s, 'step', %s)", parent, str(child))
    client.cancel(child)
    again = client.retry(child)
    assert sql("select queued.purge(array[%s::bigint])", child) == [(1,)]
    end(parent, "failed")
    end(client.retry(parent, fresh=True))
    assert (start(), latest(client, again).state) == ([], "cancelled")
