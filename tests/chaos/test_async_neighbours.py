"""An async job that times out or blocks the loop costs the jobs beside it as little as it can."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from tests.support.processes import is_dead, workers

CONFIG = """
    [queues.default]
    concurrency = 200
    [handlers]
    healthy = {call = "neighbours:healthy"}
    with_subprocess = {call = "neighbours:with_subprocess"}
    patient = {call = "neighbours:patient", timeout = "2s"}
    culprit = {call = "neighbours:culprit", timeout = "500ms", max_attempts = 2}
    untimed_culprit = {call = "neighbours:culprit"}
    blocks_for = {call = "neighbours:blocks_for"}
"""


@pytest.fixture
def daemon(app):
    shutil.copy(Path(__file__).parents[1] / "support/neighbours.py", app.folder)
    return app.run(toml=CONFIG)


def start(app, client, name, count, **options):
    ids = client.enqueue_many(name, [{}] * count, **options)
    app.wait_for_trace("start", count, name=name)
    return ids


def assert_complete_uncharged(app, client, ids, starts):
    app.open_gate()
    jobs = [client.wait(job_id, 30) for job_id in ids]
    assert {(job.state, job.attempts) for job in jobs} == {("completed", 1)}
    started = [entry["id"] for entry in app.trace("start") if entry["id"] in ids]
    assert sorted(started) == sorted(ids * starts)


def test_a_timeout_in_a_thread_spares_neighbours_and_the_retry_waits(app, client, daemon):
    ids = start(app, client, "healthy", 3, max_attempts=1)
    culprit = client.enqueue("culprit", "thread")
    daemon.wait_for("job.lingering", job_id=culprit)
    [first] = app.trace("start", id=culprit)
    assert client.get(culprit).state == "running"
    assert_complete_uncharged(app, client, ids, starts=1)
    app.wait_for_trace("start", id=culprit, attempt=2)
    assert is_dead(first["pid"])
    assert client.wait(culprit, 30).history[0].outcome == "timeout"


@pytest.mark.parametrize("has_timed_out", [False, True])
def test_a_forced_cancellation_does_not_wait_for_neighbours(app, client, daemon, has_timed_out):
    ids = start(app, client, "healthy", 3)
    culprit = client.enqueue("culprit" if has_timed_out else "untimed_culprit", "thread")
    first = app.wait_for_trace("start", id=culprit)
    if has_timed_out:
        daemon.wait_for("job.lingering", job_id=culprit)
    client.cancel(culprit, force=True)
    assert client.wait(culprit, 30).state.final and is_dead(first["pid"])
    assert len(app.trace("start", id=culprit)) == 1
    assert_complete_uncharged(app, client, ids, starts=2)


def test_a_timeout_in_a_sleep_spares_a_neighbours_subprocess(app, client, daemon):
    culprit = client.enqueue("culprit", "sleep", max_attempts=1)
    app.wait_for_trace("start")
    ids = start(app, client, "with_subprocess", 1)
    assert client.wait(culprit, 30).history[0].outcome == "timeout"
    assert_complete_uncharged(app, client, ids, starts=1)
    assert client.get(ids[0]).result == 0
    assert not daemon.events("job.lingering")


def test_a_job_that_blocks_the_loop_in_python_is_interrupted(app, client, daemon):
    ids = start(app, client, "healthy", 199)
    culprit = client.enqueue("culprit", "python")
    daemon.wait_for("job.lingering", job_id=culprit)
    assert len(workers(daemon)) <= 2
    assert_complete_uncharged(app, client, ids, starts=1)
    assert [each.outcome for each in client.wait(culprit, 30).history] == ["timeout", "completed"]


def test_a_job_that_blocks_in_native_code_is_killed_and_alone_isolated(app, client, daemon):
    ids = start(app, client, "healthy", 199)
    culprit = client.enqueue("culprit", "native")
    app.wait_for_trace("start", 2 * 199, name="healthy")
    retry = app.wait_for_trace("start", id=culprit, attempt=2)
    shared = {entry["pid"] for entry in app.trace("start", name="healthy")[199:]}
    assert len(shared) == 1
    assert retry["pid"] not in shared
    assert len(workers(daemon)) <= 3
    assert_complete_uncharged(app, client, ids, starts=2)


def test_a_blocked_loop_does_not_use_up_the_timeouts_of_neighbours(app, client, daemon):
    ids = start(app, client, "patient", 3)
    assert client.wait(client.enqueue("blocks_for", 3), 30).state == "completed"
    assert_complete_uncharged(app, client, ids, starts=1)


def test_killing_a_worker_with_a_hundred_jobs_starts_few_workers(app, client, daemon):
    ids = start(app, client, "healthy", 100)
    os.kill(app.trace("start")[0]["pid"], signal.SIGKILL)
    app.wait_for_trace("start", 108)
    assert_complete_uncharged(app, client, ids, starts=2)
    assert len({entry["pid"] for entry in app.trace("start")[100:]}) <= 8
