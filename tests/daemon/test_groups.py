"""Groups, run_if, on_failure, and retries that bring their dependants back."""

import asyncio
import shutil
from pathlib import Path

import psycopg
import pytest

import queued
from tests.support.stages import unblock_all

CONFIG = """
[handlers.part]
call = "workflow_tasks:part"
[handlers.shell]
command = ["sh", "-c", 'echo "$QUEUED_GROUP_KEY $(cat $QUEUED_FAILED_PARENTS_FILE)" > seen']
"""


def start(app, *names):
    shutil.copy(Path(__file__).parents[1] / "support/workflow_tasks.py", app.folder)
    return app.run(*names, toml=CONFIG, daemon='tasks = ["workflow_tasks"]')


def nonzero(counts):
    return {state: jobs for state, jobs in counts.items() if jobs}


def test_conditions_retries_and_failure_jobs(app, client):
    def add(payload=None, name="part", **options):
        return client.enqueue(name, payload or {}, group_key="g", **options)

    good, a, b = add({"spawn": True}), add({"needs": "a"}), add({"needs": "b"})
    child = add(after=[good, a, b])
    grandchild, unwanted = add(after=[child]), add(after=[a])
    client.cancel(unwanted)
    sorry = add(after=[good, a], run_if="any_failed")
    unneeded = [add(after=parents, run_if="any_failed") for parents in ([good], [])]
    add(name="shell", after=[a, unwanted], run_if="all_finished")
    typed = client.enqueue("typed")
    start(app)
    group = client.group("g")
    assert nonzero(group.wait(30)) == {"completed": 4, "failed": 2, "cancelled": 5}
    assert client.get(sorry).result == [[good], [a]]
    assert {client.get(job_id).state for job_id in unneeded} == {"cancelled"}
    assert (app.folder / "seen").read_text() == f"g [{a}, {unwanted}]\n"

    second = client.retry(a)
    assert client.wait(second, 30).state == "failed"
    app.open_gate("b")
    client.retry(b)
    assert client.get(child).retried_as is None
    app.open_gate("a")
    assert group.retry() == 1
    assert nonzero(group.wait(30)) == {"completed": 8, "cancelled": 3}
    assert client.get(client.get(grandchild).retried_as).state == "completed"
    assert client.get(unwanted).retried_as is None

    client.wait(typed, 30)
    [alert] = client.jobs(name="alert")
    assert alert.payload == {"job_id": typed, "name": "typed", "message": "No good"}
    assert client.wait(alert.id, 30).last_error.endswith(f"typed {typed}: No good")
    assert client.wait(client.retry(alert.id), 30).state == "failed"
    assert len(client.jobs(name="alert")) == 2


def test_a_daemon_without_the_handler_enqueues_on_failure_for_a_dead_one(app, client):
    dying = app.run("work\nrecover = 'fail'\non_failure = 'echo'", "echo")
    job_id = client.enqueue("work", {"gate": "never"})
    app.wait_for_trace("start")
    dying.kill()
    app.run("echo")
    assert client.wait(job_id, 30).state == "failed"
    assert [job.failure_of for job in client.jobs(name="echo")] == [job_id]
    app.configure("work\non_failure = 'ecko'", "echo")
    checked = app.cli("check")
    assert 'no handler is named "ecko"' in checked.stdout + checked.stderr


def test_a_locked_dependant_comes_back_after_the_others(app, client, dsn, sql):
    parent = client.enqueue("echo")
    children = client.enqueue_many("echo", [{}] * 120, after=[parent], group_key="g")
    last = client.enqueue("echo", after=children, group_key="g")
    client.cancel(parent)
    unblock_all(sql)
    with psycopg.connect(dsn) as in_the_way:
        in_the_way.execute("select from queued.job where id = %s for no key update", children[:1])
        client.retry(parent)
        app.run("echo")
        app.until(lambda: client.group("g").counts()["completed"] == 119)
    app.until(lambda: client.get(last).retried_as)
    assert nonzero(client.group("g").wait(30)) == {"completed": 121}


def test_an_owner_has_its_own_groups_and_a_waiting_job_shows_its_share(app, client, dsn):
    parts = client.enqueue_many("part", [{}] * 1000, group_key="g")
    last = client.enqueue("part", after=parts, run_if="all_finished", group_key="g")
    ana = client.as_owner("ana")
    ana.enqueue("part", group_key="g")
    client.cancel(parts[0])
    assert client.get(last).percent == 0.1
    app.configure("echo")
    assert f"1,000 jobs, from {parts[0]} to {parts[-1]}\n" in app.cli("show", last).stdout
    assert len(client.jobs(group="g", limit=2000)) == 1002
    assert client.as_owner("bo").group("g").cancel() == 0
    with pytest.raises(queued.WaitTimeout, match="unfinished"):
        ana.group("g").wait(0)

    async def cancel():
        async with queued.AsyncClient(dsn) as other:
            return await other.group("g").cancel()

    assert asyncio.run(cancel()) == 1000
    assert client.get(last).finished_at < client.get(parts[-1]).finished_at
    assert nonzero(ana.group("g").counts()) == {"pending": 1}
