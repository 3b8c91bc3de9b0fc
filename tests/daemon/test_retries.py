"""What handlers see of a job that keeps one identity across its retries."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import psycopg
import pytest

NAMES = ["page", "assemble", "poll", "publish", "slot", "wait_often", "enqueue_key"]


@pytest.fixture
def app(app):
    shutil.copy(Path(__file__).parents[1] / "support/retried.py", app.folder)
    app.run(toml="".join(f'[handlers.{name}]\ncall = "retried:{name}"\n' for name in NAMES))
    return app


def settle(app, client):
    app.until(lambda: all(job.state.final for job in client.jobs()), "every job to finish")


def test_results_have_the_ids_and_the_order_that_were_given(app, client):
    payloads = [{"page": 0, "needs": "fixed"}, {"page": 1}, {"page": 2}]
    pages = client.enqueue_many("page", payloads, group_key="g")
    given = [pages[2], pages[0], pages[1], pages[0]]
    report = client.enqueue("assemble", after=given, group_key="g")
    assert client.group("g").wait(30)["cancelled"] == 1
    app.open_gate("fixed")
    assert client.group("g").retry() == 1
    again = client.wait(client.get(report).retried_as, 30)
    assert again.after == given[:3]
    assert again.result["pages"] == [[pages[2], 2], [pages[0], 0], [pages[1], 1]]


@pytest.mark.parametrize("fresh", [False, True])
@pytest.mark.parametrize("key", [None, "k"])
def test_a_successor_that_a_step_enqueued_runs_once(app, client, key, fresh):
    payload = {"is_first": True, "needs": "fixed", "key": key}
    first = client.enqueue("poll", payload, unique_key=key)
    client.wait(first, 30)
    settle(app, client)
    app.open_gate("fixed")
    assert client.wait(client.retry(first, fresh=fresh), 30).state == "completed"
    settle(app, client)
    assert [job.payload for job in client.jobs(state="completed")] == [{}, payload]


def test_steps_belong_to_their_payload(app, client):
    first = client.enqueue("publish", {"revision": 1, "needs": "fixed"}, debounce_key="doc")
    assert client.wait(first, 30).state == "failed"
    assert app.cli("pause", "publish").returncode == 0
    retry = client.retry(first)
    newer = client.enqueue("publish", {"revision": 2}, debounce_key="doc")
    app.open_gate("fixed")
    assert app.cli("resume", "publish").returncode == 0
    assert [client.wait(each, 30).result for each in (retry, newer)] == [1, 2]
    assert client.get(retry).finished_at <= client.get(newer).started_at


def test_a_bulk_retry_of_one_debounce_key_runs_the_newest_payload(app, client):
    for revision in range(3):
        payload = {"revision": revision, "needs": "fixed"}
        client.wait(client.enqueue("publish", payload, debounce_key="doc", group_key="g"), 30)
    app.open_gate("fixed")
    report = json.loads(app.cli("retry", "--state", "failed", "--yes", "--json").stdout)
    assert [each["merged"] for each in report["jobs"]] == [True, True, False]
    assert client.group("g").wait(30)["completed"] == 3
    assert [job.result for job in client.jobs(state="completed")] == [2]


def test_run_at_stays_what_it_was_at_the_enqueue(app, client):
    slot = datetime(2020, 1, 1, tzinfo=UTC)
    failed = client.wait(client.enqueue("slot", {"needs": "fixed"}, run_at=slot), 30)
    app.open_gate("fixed")
    retry = client.wait(client.retry(failed.id), 30)
    assert (retry.attempts, retry.result) == (2, slot.timestamp())


def test_the_history_of_a_job_that_keeps_waiting_is_bounded(app, client, sql):
    job = client.wait(client.enqueue("wait_often", {"times": 30}), 60)
    assert [attempt.outcome for attempt in job.history] == ["waiting"] * 20 + ["completed"]
    assert job.omitted_waits == 10
    assert sql("select count(distinct claim) from queued.job_output") == [(21,)]
    assert "leaves out 10 earlier waits" in app.cli("show", job.id).stdout


def test_jobs_that_wait_for_a_unique_key_hold_up_no_other_key(app, client, dsn):
    with psycopg.connect(dsn) as transaction:
        wanted = client.enqueue("later", unique_key="held", connection=transaction)
        ids = client.enqueue_many("enqueue_key", [{"key": "held"}] * 3)
        waiters = "select from pg_locks where pg_backend_pid() = any(pg_blocking_pids(pid))"
        app.until(lambda: transaction.execute(waiters).rowcount >= 2, "jobs to wait for the key")
        assert client.wait(client.enqueue("enqueue_key", {"key": "free"}), 20).state == "completed"
    assert [client.wait(job_id, 30).result for job_id in ids] == [wanted] * 3
