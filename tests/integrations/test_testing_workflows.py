"""Children and signals in `run_handler`, drains, `queued call` and `queued replay`."""

import asyncio
import json
import shutil
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

import queued
from queued.store.queue import time_travel
from queued.testing import PrivateQueue, run_handler
from tests.cli.shell import Shell
from tests.support import flows

CONFIG = '[daemon]\ntasks = ["flows"]\n'


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "queued.toml").write_text(
        f'[daemon]\ntasks = ["{flows.__name__}"]\npython_path = ["{Path(__file__).parents[2]}"]\n'
    )
    with PrivateQueue(folder / "queued.toml") as queue:
        yield queue


@pytest.fixture
def queue(server):
    server.reset()
    return server


def order(payload, job):
    try:
        return job.call("reserve", queued.NewJob("reserve", payload, priority=3))
    except queued.JobFailed as failed:
        job.wait_signal("restocked")
        return [failed.job.name, failed.job.payload, failed.job.message]


def test_a_run_stops_at_a_signal_and_its_answer_stands():
    first = run_handler(flows.approve)
    assert (first.state, first.waits_for, first.delay) == ("pending", "approval", timedelta(3))
    assert run_handler(flows.approve, steps=first.steps).waits_for == "approval"
    for given, result in [({"by": 1}, {"by": 1}), (None, None), (queued.WaitTimeout, "expired")]:
        second = run_handler(flows.approve, steps=first.steps, signals={"approval": given})
        assert second.waits_for == "afterwards"
        last = run_handler(flows.approve, steps=second.steps, signals={"approval": "too late"})
        assert (last.state, last.result) == ("completed", result)


def test_a_run_lists_its_children_and_takes_their_results():
    payload = {"numbers": [2, 3], "lenient": True}
    first = run_handler(flows.squares, payload)
    assert first.waits_for == "squares" and first.enqueued == []
    assert [child.payload for child in first.children["squares"]] == [{"n": 2}, {"n": 3}]
    given = {"squares": [4, queued.Fail("No.")]}
    last = run_handler(flows.squares, payload, steps=first.steps, children=given)
    assert (last.result, last.children) == ([4, "No."], {})
    failed = run_handler(flows.squares, {"numbers": [2]}, children={"squares": [KeyError("k")]})
    assert failed.state == "failed" and "(square) failed: KeyError" in failed.error

    when = datetime(2030, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo"))
    typed = run_handler(flows.zone, children={"meeting": [when], "nine": [9]})
    assert typed.result == "Asia/Tokyo 9"
    nested = run_handler(order, children={"reserve": [{"a": [when.date(), None]}]})
    assert nested.result == {"a": ["2030-01-01", None]}


def test_handled_errors_are_resumed():
    first = run_handler(flows.fallback)
    assert isinstance(first.steps["first"], ConnectionRefusedError)
    assert run_handler(flows.fallback, steps=first.steps).result == 111
    assert Path("effects").read_text().split() == ["first", "second"]

    first = run_handler(order, 7, children={"reserve": [queued.Fail("No stock")]})
    assert first.children["reserve"][0].options == {"priority": 3}
    last = run_handler(order, 7, steps=first.steps, signals={"restocked": None})
    assert last.result == ["reserve", 7, "No stock"]


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"children": {"reserve": "x"}}, "must be a list"),
        ({"children": {"reserve": [object()]}}, "A child cannot return"),
        ({"children": {"reserve": [1, 2]}}, "it has 1, and got 2"),
        (
            {"children": {"reserve": [OSError]}, "signals": {"restocked": queued.WaitTimeout}},
            "no timeout",
        ),
    ],
)
def test_answers_that_cannot_happen_are_refused(given, problem):
    with pytest.raises(queued.InvalidValue, match=problem):
        run_handler(order, **given)


@pytest.mark.parametrize("mode", ["daemon", "inline", "async"])
def test_a_drain_runs_whole_workflows(queue, mode):
    def drain(**options):
        if mode == "async":
            return {job.id: job for job in asyncio.run(queue.adrain(**options))}
        return {job.id: job for job in queue.drain(inline=mode == "inline", **options)}

    enqueue = queue.client.enqueue
    squares, zone = enqueue("squares", {"numbers": [2, 5]}), enqueue("zone")
    approved, expired = enqueue("approve"), enqueue("approve")
    endless = enqueue("tree", {"depth": 1})
    jobs = drain(advance="2d")
    assert (jobs[squares].result, jobs[zone].result) == ([4, 25], "Europe/Madrid 9")
    assert jobs[approved].state == jobs[expired].state == "pending"
    assert queue.assert_enqueued(flows.square, 5, parent_id=squares).result == 25

    queue.client.signal(approved, "approval", "yes")
    jobs = drain(advance="25h")
    assert (jobs[approved].result, jobs[expired].result) == ("yes", "expired")
    assert jobs[endless].state == "pending"


def test_a_signal_that_came_in_time_counts_after_time_has_passed(queue):
    job_id = queue.client.enqueue("approve")
    queue.drain(inline=True)
    queue.client.signal(job_id, "approval", "yes")
    queue.client.session.perform(time_travel.advance(timedelta(days=4)))
    assert queue.drain(inline=True, advance="1s")[0].result == "yes"


def test_an_inline_drain_retries_children_with_their_parent(queue):
    job_id = queue.client.enqueue("squares", {"numbers": [2, -3]})
    assert queue.drain(inline=True)[0].state == "failed"
    (fixed := queue.config.parent / "fixed").touch()
    queue.client.retry(job_id)
    queue.drain(inline=True)
    fixed.unlink()
    queue.assert_enqueued("squares", retry_of=job_id, result=[4, 9])


def shell_for(folder, dsn):
    shutil.copy(flows.__file__, folder)
    (folder / "queued.toml").write_text(CONFIG)
    return Shell(folder, dsn)


def test_call_shows_each_wait_and_takes_its_answer(tmp_path):
    shell = shell_for(tmp_path, None)
    call = """call squares '{"numbers": [2, 3], "then_wait": true}'"""
    first = shell.run(call)
    assert first.returncode == 1 and "--child squares JSON" in first.stderr
    assert 'Would start a child of squares: square {"n":3}' in first.stderr
    call += " --child squares 4 --child squares 9"
    assert "Would wait for the signal go." in shell.run(call).stderr
    assert json.loads(shell.ok(f"{call} --signal go null")) == [4, 9]
    assert "--signal 'go': its value is not JSON" in shell.fails(f"{call} --signal go yes", 2)


def test_replay_has_signals_children_and_handled_errors_and_stores_nothing(queue, tmp_path):
    shell, enqueue = shell_for(tmp_path, queue.dsn), queue.client.enqueue
    squares = enqueue("squares", {"numbers": [2, -3], "lenient": True, "then_wait": True})
    late = enqueue("approve", {"timeout": "1h"})
    queue.drain(inline=True)
    queue.client.session.perform(time_travel.advance(timedelta(hours=2)))
    queue.client.signal(squares, "go")
    queue.client.signal(late, "approval", "late")
    before = queue.jobs()
    assert json.loads(shell.ok(f"replay {squares}")) == [4, "Negative."]
    assert json.loads(shell.ok(f"replay {late}")) == "expired"
    assert json.loads(shell.ok(f"replay {late} --fresh")) == "late"
    assert queue.jobs() == before and not Path("effects").exists()
