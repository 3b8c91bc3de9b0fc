"""Durable steps: in real workers, in commands, in the CLI and in queued.testing."""

import json
import shutil
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from queued.protocol.steps import Step
from queued.store.queue import steps
from queued.testing import PrivateQueue, run_handler
from tests.support import workflows

TOML = f"""
[handlers.order]
call = "workflows:order"
[handlers.remind]
call = "workflows:remind"
[handlers.sleeper]
call = "workflows:sleeper"
[handlers.gated]
call = "workflows:gated"
[handlers.command]
command = [{json.dumps(sys.executable)}, "workflows.py"]
"""


def calls(folder):
    """The steps that have run since the last look."""
    path = folder / "calls"
    names = path.read_text().split() if path.exists() else []
    path.unlink(missing_ok=True)
    return names


@pytest.mark.python311
def test_steps_and_their_enqueues_outlast_a_crash_and_a_retry(app, client, sql):
    shutil.copy(workflows.__file__, app.folder)
    app.run(toml=TOML)
    failed = client.wait(client.enqueue("order"), 30)
    assert (failed.message, failed.attempts) == ("Out of stock", 1), (
        failed.history
    )  # since its sleep
    assert calls(app.folder) == ["charge", "notify", "notify"]
    children = "select id from queued.jobs where name <> 'order' order by id"
    assert len(ids := [job_id for (job_id,) in sql(children)]) == 5
    shown = json.loads(app.cli("show", failed.id, "--json").stdout)["steps"]
    results = [(step["name"], step["result"]) for step in shown]
    assert results == [("charge", "9.50"), ("notify", ids), ("pause", None)]

    retried = client.wait(client.retry(failed.id), 30)
    assert (retried.message, calls(app.folder), len(sql(children))) == ("Out of stock", [], 5)
    app.write("in-stock", "")
    assert json.loads(app.cli("replay", retried.id, "--json").stdout)["result"] == ids
    assert calls(app.folder) == []
    assert client.wait(client.retry(retried.id, fresh=True), 30).state == "completed"
    assert (calls(app.folder), len(sql(children))) == (["charge", "notify", "notify"], 10)

    sql("select queued.purge(array(select id from queued.outcome))")
    assert sql("select job_id from queued.step union select job_id from queued.step_enqueue") == []


@pytest.mark.python311
def test_new_enqueues_outlast_the_repeat_of_a_step(app, client, dsn):
    shutil.copy(workflows.__file__, app.folder)
    app.run(toml=TOML)
    job = client.wait(client.enqueue("remind", dsn), 30)
    assert (job.state, job.attempts) == ("completed", 2), job.history
    for name in ("keyed", "owned", "transacted"):
        assert [each.payload for each in client.jobs(name=name)] == ["user2", "all", "user1"]
    assert [each.payload for each in client.jobs(name="batch")] == ["user2", "user2", "user1"]


def test_only_the_claim_that_holds_a_job_stores_its_steps(app, client, sql):
    shutil.copy(workflows.__file__, app.folder)
    app.run(toml=TOML)
    job_id = client.enqueue("gated")
    app.until(lambda: (app.folder / "calls").exists())
    [(token,)] = sql("select token from queued.claimed")

    def store(**claims):
        new = [steps.NewSteps(job_id, claim, [Step(0, name)]) for name, claim in claims.items()]
        return [written is not None for written in client.session.perform(steps.store(new))]

    assert store(other=token - 1, held=token) == [False, True]
    app.open_gate()
    assert client.wait(job_id, 30).state == "completed"
    assert store(late=token) == [False]
    assert sql("select name from queued.step order by name") == [("gated",), ("held",)]


@pytest.mark.parametrize("inline", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_drain_runs_steps_once_and_advances_through_a_sleep(tmp_path, inline):
    shutil.copy(workflows.__file__, tmp_path)
    (config := tmp_path / "queued.toml").write_text(TOML)
    with PrivateQueue(config) as queue:
        queue.client.enqueue("sleeper")
        queue.client.enqueue("command")
        sleeper, command = queue.drain(inline=inline, advance="2d")
        assert (sleeper.state, sleeper.attempts) == ("pending", 0), sleeper.history
        assert command.result == {"upload": "upload"}, command.history
        assert sorted(calls(tmp_path)) == ["a", "b", "upload"]
        sleeper, _ = queue.drain(inline=inline, advance="1d")
        assert (sleeper.result, calls(tmp_path)) == ([[["a"], ["b"]], "c"], ["c"])


def test_a_command_in_an_inline_drain_enqueues_to_the_private_queue(tmp_path, dsn, client):
    command = json.dumps([sys.executable, "-m", "queued", "enqueue", "child"])
    (config := tmp_path / "queued.toml").write_text(
        f"[database]\ndsn = {json.dumps(dsn)}\n[handlers.parent]\ncommand = {command}\n"
    )
    with PrivateQueue(config) as queue:
        queue.client.enqueue("parent")
        names = [job.name for job in queue.drain(inline=True)]
    assert (names, client.jobs()) == (["parent", "child"], [])


def test_run_handler_stops_at_a_sleep_and_goes_on_from_its_steps(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = run_handler(workflows.sleeper)
    assert (first.state, first.delay) == ("pending", timedelta(days=3))
    assert first.steps == {"a": ["a"], "b": ["b"], "cooling-off": timedelta(days=3)}
    assert run_handler(workflows.sleeper, steps=first.steps).state == "completed"
    assert sorted(calls(Path())) == ["a", "b", "c"]  # The first two run at the same time.


@pytest.mark.parametrize(
    ("use", "problem"),
    [
        (lambda job: [job.step("a", int), job.step("a", int)], "used twice"),
        (lambda job: job.step("", int), "1 to 200 characters"),
        (lambda job: job.step("a", 5), "needs a function"),
        (lambda job: job.step("a", lambda: {1}), "JSON cannot carry"),
        (lambda job: job.step("a", lambda: "x" * 2**20), "too large"),
        (lambda job: [job.step(str(n), lambda: "x" * 10**6) for n in range(34)], "'33' ran"),
        (lambda job: job.step("a", workflows.sleeper, {}, job), "astep"),
        (lambda job: job.sleep("a", 5), "with its unit"),
        (lambda job: job.sleep("earlier", "1s"), "was a step"),
    ],
)
def test_a_misused_step_fails_the_job_with_the_cause(use, problem):
    run = run_handler(lambda payload, job: use(job), steps={"earlier": 1})
    assert run.state == "failed"
    assert problem in run.error
