"""Children, signals and the rules of steps, on a real daemon."""

import shutil
from datetime import timedelta
from pathlib import Path

import psycopg
import pytest

from queued import InvalidValue, JobNotFound, WrongState
from queued.store.queue import time_travel
from queued.store.reports.waiting import waits_for
from tests.store.test_retention import expire


@pytest.fixture
def app(app):
    shutil.copy(Path(__file__).parents[1] / "support/flows.py", app.folder)
    app.run(daemon='tasks = ["flows"]')
    return app


def effects(app):
    path = app.folder / "effects"
    return path.read_text().splitlines() if path.exists() else []


def run(client, name, payload=None, **options):
    return client.wait(client.enqueue(name, payload or {}, **options), 30)


def suspended(app, client, job_id, reason):
    def cause():
        return [wait for wait in client.session.perform(waits_for(job_id)) if wait.reason == reason]

    return app.until(cause, f"job {job_id} to wait for {reason}")[0]


@pytest.mark.python311
def test_parents_hold_no_slot_and_get_typed_results_in_order(app, client):
    ids = client.enqueue_many("squares", [{"numbers": [3, 1, 2]}] * 8, tenant="t", group_key="g")
    assert [client.wait(each, 30).result for each in ids] == [[9, 1, 4]] * 8
    children = client.jobs(name="square")
    assert len(children) == len(effects(app)) == 24
    assert {(job.tenant, job.group_key) for job in children} == {("t", "g")}
    assert {job.parent_id for job in children} == set(ids)
    assert run(client, "zone").result == "Europe/Madrid 9"
    assert run(client, "squares", {"numbers": []}).result == []
    assert "job.call" in run(client, "blocks").last_error


def test_a_retry_repeats_only_the_children_that_did_not_complete(app, client, sql):
    failed = run(client, "squares", {"numbers": [2, -3, 4]})
    assert failed.state == "failed" and "Negative." in failed.last_error
    sql("update queued.outcome set finished_at = now() + '1h' where id = %s", failed.id)
    assert len(expire(sql, "failed", "cancelled", "completed")) == 4
    app.open_gate("fixed")
    assert client.wait(client.retry(failed.id), 30).result == [4, 9, 16]
    assert sorted(effects(app)) == ["square -3", "square -3", "square 2", "square 4"]
    sql("update queued.outcome set finished_at = now()")
    assert expire(sql, "failed", "cancelled", "completed") == []


def test_a_failure_that_the_parent_has_handled_stands(app, client):
    job_id = client.enqueue("squares", {"numbers": [2, -3], "lenient": True, "then_wait": True})
    suspended(app, client, job_id, "signal")
    app.open_gate("fixed")
    [child] = client.jobs(state="failed")
    assert client.wait(client.retry(child.id), 30).result == 9
    client.signal(job_id, "go")
    assert client.wait(job_id, 30).result == [4, "Negative."]


def test_a_cancellation_and_a_retry_reach_the_whole_tree(app, client):
    root = client.enqueue("tree", {"depth": 2})

    def leaves():
        waiting = [job for job in client.jobs(state="pending") if job.payload == {"depth": 0}]
        return waiting if len(waiting) == 4 and all(job.started_at for job in waiting) else None

    first, second, *_ = sorted(app.until(leaves), key=lambda job: job.parent_id)
    for leaf in (first, second):
        client.signal(leaf.id, "go")
    app.until(lambda: client.get(root).percent == 50, "half of the root's children")
    assert "1 of 2 unfinished" in suspended(app, client, root, "children").description
    client.cancel(root)
    assert sorted(job.state for job in client.jobs()) == ["cancelled"] * 4 + ["completed"] * 3
    for leaf in client.jobs(state="cancelled"):
        with pytest.raises(WrongState, match="cancelled"):
            client.signal(leaf.id, "go")
    retry = client.retry(root)
    for leaf in client.jobs(state="cancelled"):
        client.signal(leaf.id, "go")
    assert client.wait(retry, 30).state == "completed"
    assert len(client.jobs()) == 11


@pytest.mark.parametrize("option", ["serial_key", "unique_key", "debounce_key", "after"])
def test_a_child_that_would_wait_for_its_parent_is_refused(app, client, option):
    own = {} if option == "after" else {option: "k"}
    job = run(client, "call_with", {"options": {option: "k"}}, **own)
    assert f"With this {option}, the child would wait" in job.last_error
    assert len(client.jobs()) == 1


def test_the_first_signal_counts_whenever_it_comes(app, client, dsn, sql):
    early = client.enqueue("approve", delay="1h")
    assert [client.signal(early, "approval", n) for n in (1, 2)] == [True, False]
    late = client.enqueue("approve", owner="ana")
    assert 'the signal "approval", for ' in suspended(app, client, late, "signal").description
    assert (client.get(late).phase, client.get(late).attempts) == ("Waiting for approval", 0)
    with psycopg.connect(dsn) as transaction:
        assert client.signal(late, "approval", "undone", connection=transaction)
        transaction.rollback()
    with pytest.raises(JobNotFound):
        client.as_owner("bo").signal(late, "approval")
    with pytest.raises(InvalidValue, match="1 MiB"):
        client.signal(late, "approval", "x" * 2**20)
    assert sql("""select queued.signal(%s, 'approval', '{"by": "ana"}')""", late) == [(True,)]
    assert client.wait(late, 30).result == {"by": "ana"}
    with pytest.raises(psycopg.Error, match="is completed"):
        sql("select queued.signal(%s, 'other')", late)
    client.session.perform(time_travel.advance(timedelta(hours=1)))
    assert client.wait(early, 30).result == 1


def test_a_timeout_stands_and_a_signal_follows_a_retry(app, client, dsn):
    assert run(client, "approve", {"timeout": "10ms"}).result == "expired"
    failed = run(client, "approve", {"fails": True})
    app.open_gate("fixed")
    with psycopg.connect(dsn) as transaction:
        assert client.signal(failed.id, "approval", "yes", connection=transaction)
        retry = client.retry(failed.id)
        suspended(app, client, retry, "signal")
    assert client.wait(retry, 30).result == "yes"


@pytest.mark.parametrize(
    ("name", "payload", "expected"),
    [
        ("checkout", {}, ["charge", "ship", "close"]),
        ("stubborn", {}, ["send 0", "send 1", "send 2"]),
        ("fallback", {}, ["first", "second"]),
        ("branches", {"in_group": False}, ["begin", "end"]),
        pytest.param("branches", {"in_group": True}, ["begin", "end"], marks=pytest.mark.python311),
        ("flaky", {}, []),
    ],
)
def test_the_effects_are_those_of_one_uninterrupted_run(app, client, name, payload, expected):
    job = run(client, name, payload)
    assert (job.state, effects(app)) == ("completed", expected), job.last_error
    assert job.result == (111 if name == "fallback" else None)


def test_a_repeated_step_skips_only_the_same_enqueue(app, client):
    assert run(client, "repeats").state == "completed"
    assert sorted(job.payload for job in client.jobs(name="later")) == [0, 1, 2, 3, 4]


def test_a_workflow_that_has_begun_is_neither_replaced_nor_expired(app, client):
    first = client.enqueue("approve", debounce_key="k", expires="1h")
    suspended(app, client, first, "signal")
    second = client.enqueue("approve", {"timeout": "0s"}, debounce_key="k")
    client.session.perform(time_travel.advance(timedelta(hours=2)))
    client.signal(first, "approval", "yes")
    assert [client.wait(each, 30).result for each in (first, second)] == ["yes", "expired"]


@pytest.mark.parametrize("whole_group", [False, True])
def test_after_a_request_to_cancel_only_clean_up_steps_run(app, client, whole_group):
    job_id = client.enqueue("tidy", group_key="g")
    app.until(lambda: effects(app))
    client.group("g").cancel() if whole_group else client.cancel(job_id)
    assert client.wait(job_id, 30).state == "cancelled"
    assert effects(app)[:2] == ["started", "clean up"]
    [enqueued] = client.jobs(name="square")
    assert client.wait(enqueued.id, 30).state == ("cancelled" if whole_group else "completed")
