"""A unique key merges requests for the same work, and never drops one."""

import json
import shutil
import sys
from itertools import pairwise
from pathlib import Path

import psycopg
import pytest

from tests.support.stages import add_daemon, claim_all, finish, unblock_all

SUPPORT = Path(__file__).parents[1] / "support"
GATED = {"gate": "gate"}


def assert_chains_run(app, client, names):
    for name in names:
        client.enqueue(name, 2, unique_key="k")
    app.until(lambda: all(job.state.final for job in client.jobs()), "the chains to end")
    for name in names:
        chain = client.jobs(name=name)[::-1]
        assert [(job.payload, job.state) for job in chain] == [(n, "completed") for n in (2, 1, 0)]
        assert all(one.finished_at <= other.started_at for one, other in pairwise(chain))


@pytest.mark.python311
def test_a_handler_enqueues_its_successor_under_its_own_key(app, client):
    names = ["by_job", "by_client", "by_thread", "by_async_client", "by_to_thread", "by_executor"]
    shutil.copy(SUPPORT / "successors.py", app.folder)
    app.run(toml="".join(f'[handlers.{name}]\ncall = "successors:{name}"\n' for name in names))
    assert_chains_run(app, client, names)


@pytest.mark.python311
def test_a_command_enqueues_its_successor_under_its_own_key(app, client, dsn):
    names = ["cli", "cli_file", "client", "sql", "sql_with_after"]
    command = json.dumps([sys.executable, str(SUPPORT / "successor_command.py"), dsn])
    app.run(toml="".join(f"[handlers.{name}]\ncommand = {command}\n" for name in names))
    assert_chains_run(app, client, names)


@pytest.mark.parametrize("job_id", ["", "junk", "999", "9" * 30])
def test_anyone_else_gets_the_running_jobs_id(client, sql, monkeypatch, job_id):
    running = client.enqueue("work", unique_key="k")
    claim_all(sql)
    monkeypatch.setenv("QUEUED_JOB_ID", job_id)
    assert client.enqueue("work", unique_key="k") == running


def test_a_job_that_is_retried_has_one_successor_which_waits_for_it(app, client):
    app.run("work")
    code = "job.enqueue('work', unique_key='k'); result = queued.fail('No', retry=True)"
    first = client.wait(client.enqueue("work", {"code": code}, unique_key="k", max_attempts=3), 30)
    successor, _ = client.jobs()
    assert (first.state, first.attempts) == ("failed", 3)
    assert client.wait(successor.id, 30).started_at >= first.finished_at


def test_a_pending_job_starts_only_after_a_transaction_that_enqueued_its_key(app, client, dsn):
    job_id = client.enqueue("work", unique_key="k")
    with psycopg.connect(dsn) as transaction:
        assert client.enqueue("work", unique_key="k", connection=transaction) == job_id
        app.run("work")
        assert client.wait(client.enqueue("work"), 30).state == "completed"
        assert client.get(job_id).state == "pending"
    assert client.wait(job_id, 30).state == "completed"


def test_overlapping_transactions_do_not_keep_a_job_from_starting(app, client, dsn, sql):
    job_id = client.enqueue("echo", "first", unique_key="k")
    sql("update queued.pending set due_at = due_at - interval '1 minute'")
    with psycopg.connect(dsn) as first, psycopg.connect(dsn) as second:
        assert client.enqueue("echo", unique_key="k", connection=first) == job_id
        app.run("echo")
        assert client.enqueue("echo", "merged", unique_key="k") == job_id
        app.until(lambda: not sql("select 1 from queued.deferred_enqueue"), "a daemon to merge it")
        assert client.enqueue("echo", "later", unique_key="k", connection=second) == job_id
        first.commit()
        assert client.wait(job_id, 30).result == "first"
    app.until(lambda: len(client.jobs(state="completed")) == 2, "a run after the last commit")
    assert [job.result for job in client.jobs()] == ["later", "first"]


def test_a_daemon_waits_for_few_of_the_keys_that_a_transaction_holds(client, dsn, sql):
    add_daemon(sql)
    enqueue = "select queued.enqueue('work', unique_key => n::text) from generate_series(1, 50) n"
    holders = [job_id for [job_id] in sql(enqueue)]
    sql("update queued.pending set due_at = due_at - interval '1 minute'")
    with psycopg.connect(dsn) as first, psycopg.connect(dsn) as deferring:
        first.execute(enqueue)
        deferring.execute(enqueue)
        first.commit()
        claim_all(sql)
        finish(sql, holders, "completed")
        unblock_all(sql)
        [[last_id]] = first.execute(enqueue).fetchall()[-1:]
        deferring.commit()
        sql("select queued.apply_deferred(0)")
        # Each try draws an id, and then waits 5 ms for its key.
        assert 0 < sql("select last_value from queued.job_id")[0][0] - last_id <= 4
        first.rollback()
    unblock_all(sql)
    assert len(client.jobs(state="pending", limit=100)) == 50


def test_such_a_transaction_holds_up_no_other_job_when_the_parent_fails(app, client, dsn):
    app.run("work")
    parent = client.enqueue("work", delay="1h")
    child = client.enqueue("work", unique_key="k", after=[parent])
    with psycopg.connect(dsn) as transaction:
        client.enqueue("work", unique_key="k", connection=transaction)
        client.cancel(parent)
        last = client.enqueue_many("work", [{}, {}], serial_key="line")[-1]
        assert client.wait(last, 15).state == "completed"
    assert client.wait(child, 30).state == "cancelled"


@pytest.mark.parametrize("by_retry", [False, True])
def test_a_job_that_is_being_cancelled_gives_its_key_to_a_new_one(app, client, by_retry):
    earlier = client.cancel(client.enqueue("work", GATED, unique_key="k")).id
    app.run("work")
    dying = client.enqueue("work", GATED, unique_key="k")
    app.wait_for_trace("start")
    assert client.cancel(dying).state == "cancel_requested"
    new = client.retry(earlier) if by_retry else client.enqueue("work", unique_key="k")
    assert dying != new == client.enqueue("work", unique_key="k")
    client.cancel(new)
    replacement = client.enqueue("work", unique_key="k")
    client.wait(client.enqueue("work"), 30)
    assert client.get(replacement).state == "pending"
    app.open_gate()
    job = client.wait(replacement, 30)
    assert job.state == "completed"
    assert job.started_at >= client.get(dying).finished_at


def test_failures_that_share_a_key_stay_retryable_until_each_payload_has_run(app, client, sql):
    failures = []
    for payload in range(3):
        failures.append(client.enqueue("echo", payload, unique_key="k"))
        claim_all(sql)
        finish(sql, failures[-1:], "failed")
    app.configure("echo")
    answer = app.cli("retry", "--state", "failed", "--yes")
    assert "has its unique key and another payload" in answer.stdout + answer.stderr
    assert [bool(client.get(each).retried_as) for each in failures] == [True, False, False]
    app.start()
    assert [client.wait(client.retry(each), 30).result for each in failures] == [0, 1, 2]


@pytest.mark.parametrize("option", ["unique_key", "serial_key"])
def test_serializable_producers_with_different_keys_do_not_abort_each_other(client, dsn, option):
    with psycopg.connect(dsn) as first, psycopg.connect(dsn) as second:
        first.isolation_level = second.isolation_level = psycopg.IsolationLevel.SERIALIZABLE
        for key, connection in enumerate([first, second] * 2):
            client.enqueue("work", connection=connection, **{option: str(key)})
    assert len(client.jobs()) == 4


def test_an_id_that_is_issued_twice_is_an_error_and_not_an_endless_loop(client, sql):
    client.enqueue("work")
    client.enqueue("work", unique_key="k")
    sql("select setval('queued.job_id', 1); set default_transaction_isolation = serializable")
    with pytest.raises(psycopg.errors.UniqueViolation):
        sql("select queued.enqueue('work', unique_key => 'other')")
