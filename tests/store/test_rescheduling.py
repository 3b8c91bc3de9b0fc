"""`reschedule` with each thing that a pending job can wait for."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

import queued
from tests.store.test_suspension import Queue
from tests.support.waiting import eventually


@pytest.fixture
def queue(dsn):
    with closing(Queue(dsn)) as queue:
        yield queue


@queued.task
def export() -> None:
    pass


def test_a_backoff_ends_and_the_priority_lasts(queue, client):
    job_id = queue.started(max_attempts=3)
    queue.end_attempt(job_id, "fail", 1)
    assert client.reschedule(job_id, priority=5).attempts == 1
    assert queue.run() == []
    client.reschedule(job_id, delay="0s")
    assert queue.run() == [job_id]
    other = client.enqueue("a", priority=4)
    queue.end_attempt(job_id, "fail")
    assert list(queue.claim(1)) == [job_id]
    queue.end_attempt(job_id, "give up")
    retry = client.retry(job_id)
    assert client.get(retry).priority == 5
    assert client.reschedule(job_id, delay="1h").id == retry
    assert queue.run() == [other]


def test_a_sleep_moves_and_ends_but_not_for_its_owner(queue, client):
    job_id = queue.started(owner="ana")
    assert not queue.sleep(job_id, "nap", 1)
    queue.end_attempt(job_id, "suspend", waits_for="nap")
    with pytest.raises(queued.WrongState, match="only an operator"):
        client.as_owner("ana").reschedule(job_id, delay="0s")
    client.reschedule(job_id, delay="3h")
    queue.advance(2)
    assert queue.run() == []
    client.reschedule(job_id, delay="0s")
    assert queue.run() == [job_id]
    assert queue.sleep(job_id, "nap", 1)


def test_a_wait_for_a_signal_or_children_takes_only_a_priority(queue, client):
    queue.await_signal(signalled := queue.started())
    queue.call(parent := queue.started(), delay="1h")
    for job_id, words in ((signalled, "a signal"), (parent, "its children")):
        with pytest.raises(queued.WrongState, match=words):
            client.reschedule(job_id, delay="0s", priority=1)
        assert client.get(job_id).priority == 0
        assert client.reschedule(job_id, priority=2).priority == 2
    assert queue.run() == []


def test_a_blocked_job_still_waits(queue, client):
    first = queue.started(serial_key="k")
    waiting = [
        client.enqueue("a", delay="1h", **o) for o in ({"serial_key": "k"}, {"after": [first]})
    ]
    for job_id in waiting:
        client.reschedule(job_id, delay="0s")
    assert queue.run() == []
    queue.end_attempt(first, "complete")
    assert queue.run() == waiting


def test_the_next_debounced_enqueue_sets_the_time_again(client):
    options = {"debounce_key": "k", "delay": "1h", "max_delay": "2h"}
    job_id, later = client.enqueue("a", **options), datetime(2100, 1, 1, tzinfo=UTC)
    assert client.reschedule(job_id, run_at=later).run_at == later
    job = client.get(client.enqueue("a", **options))
    assert job.id == job_id and job.run_at - job.created_at <= timedelta(hours=2)


def test_a_due_job_keeps_its_place(queue, client):
    first, second = client.enqueue("a"), client.enqueue("a")
    client.reschedule(first, delay="0s")
    client.reschedule(second, run_at=datetime(2000, 1, 1, tzinfo=UTC))
    assert list(queue.claim(1)) == [first]


def test_refusals_name_their_cause(queue, client, sql):
    running, job_id = queue.started(), client.enqueue("a", expires="1h")
    for error, words, target, changes in (
        (queued.WrongState, "is running", running, {"priority": 1}),
        (queued.WrongState, "expires", job_id, {"delay": "2h"}),
        (queued.JobNotFound, "no job", 999, {"priority": 1}),
        (queued.InvalidValue, "Give delay", job_id, {}),
        (queued.InvalidValue, "not both", job_id, {"delay": "1s", "run_at": datetime.now(UTC)}),
    ):
        with pytest.raises(error, match=words):
            client.reschedule(target, **changes)
    for words, arguments in (
        ("is running", f"{running}, priority => 1"),
        ("no job", "999, priority => 1"),
        ("between the years", f"{job_id}, 'infinity'"),
        ("priority must", f"{job_id}, priority => 2000000000"),
    ):
        with pytest.raises(psycopg.Error, match=words):
            sql(f"select queued.reschedule({arguments})")


def test_it_waits_for_an_open_cancellation_and_not_for_a_unique_key(queue, client, sql):
    job_id = client.enqueue("a", unique_key="k", delay="1h")
    client.enqueue("a", unique_key="k", connection=queue.transaction)
    client.reschedule(job_id, delay="0s")
    assert queue.run() == []  # The job must still see that transaction's commit.
    client.cancel(job_id, connection=queue.transaction)
    with ThreadPoolExecutor() as pool:
        change = pool.submit(client.reschedule, job_id, priority=1)
        waits = "select from pg_stat_activity where wait_event_type = 'Lock' and datname = %s"
        eventually(lambda: sql(waits, queue.transaction.info.dbname), "the wait for the lock")
        queue.transaction.commit()
        with pytest.raises(queued.WrongState, match="is cancelled"):
            change.result()


def test_a_task_handle_reschedules_and_cancels(queue, client):
    handle = export.using(client=client, delay="1h").enqueue()
    assert handle.reschedule(priority=1).priority == 1
    assert asyncio.run(handle.areschedule(priority=2)).priority == 2
    assert handle.cancel(connection=queue.transaction).state == "cancelled"
    assert handle.get().state == "pending"
