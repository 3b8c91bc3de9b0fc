"""Pauses that end by themselves, pauses of schedules, and pauses that a job asks for."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from queued.store.queue import pauses, time_travel
from queued.store.queue.pauses import Kind
from queued.store.reports.waiting import waits_for

HOUR = timedelta(hours=1)
NO_POLLING = 'poll_interval = "1h"'
YEARLY = '[schedules.nightly]\nhandler = "echo"\ncron = "@yearly"'


def pausing(delay, **more):
    """The payload of a job that asks for a pause, unless the file `served` exists."""
    code = f"if not os.path.exists('served'): raise queued.Wait(delay='{delay}', pause=True)"
    return {"code": code, **more}


def current(client):
    return client.session.perform(pauses.pauses())


def output(app, *arguments):
    done = app.cli(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("name", "kind"), [("work", Kind.HANDLER), ("default", Kind.QUEUE), ("acme", Kind.TENANT)]
)
def test_an_idle_daemon_starts_jobs_when_a_pause_ends(app, client, name, kind):
    app.run("work", daemon=NO_POLLING, toml=f"[queues.default]\n{NO_POLLING}")
    client.session.perform(pauses.pause(name, kind, duration=timedelta(seconds=1)))
    [paused] = current(client)
    job = client.wait(client.enqueue("work", tenant="acme"), 30)
    assert (job.state, current(client)) == ("completed", [])
    assert job.started_at >= paused.ends_at


def test_the_commands_say_when_it_ends_and_it_ends_without_a_daemon(app, client):
    app.configure("work")
    job_id = client.enqueue("work")
    assert "Paused work until" in output(app, "pause", "work", "--for", "2h")
    [paused] = current(client)
    assert paused.ends_at - paused.paused_at == pytest.approx(2 * HOUR, abs=timedelta(seconds=1))
    assert f"until {paused.ends_at.astimezone():%Y-%m-%d %H:%M:%S}" in output(app, "status")
    assert f"until {paused.ends_at:%Y-%m-%d %H:%M:%S} UTC" in app.cli("doctor").stdout
    assert f"at {paused.ends_at:%Y-%m-%d %H:%M:%S} UTC" in output(app, "show", job_id)
    client.session.perform(time_travel.advance(2 * HOUR))
    status = json.loads(output(app, "status", "--json"))
    assert (status["pauses"], status["handlers"][0]["paused"]) == ([], False)


def test_a_pause_never_shortens_another(app, client):
    def pause(duration):
        changed = client.session.perform(pauses.pause("acme", Kind.TENANT, duration=duration))
        return changed, current(client)[0].ends_at

    _, end = pause(2 * HOUR)
    assert pause(HOUR) == (False, end)
    assert pause(3 * HOUR)[1] > end
    assert pause(None) == (True, None)
    app.configure("work")
    assert "until it is resumed" in output(app, "pause", "--tenant", "acme", "--for", "1s")
    client.session.perform(time_travel.advance(9 * HOUR))
    assert current(client)[0].ends_at is None


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["work", "--for", "0s"], "longer than zero"),
        (["work", "--for", "soon"], "--for"),
        (["work", "--owner", "ann"], "--owner goes with --schedule"),
        (["--schedule", "nigthly"], "nightly"),
        (["--schedule", "nightly", "--owner", "ann"], "No schedule is named"),
    ],
)
def test_mistakes_are_refused(app, client, arguments, words):
    app.configure("work", "echo", toml=YEARLY)
    refused = app.cli("pause", *arguments)
    assert refused.returncode and words in refused.stderr
    assert current(client) == []


def test_a_paused_schedule_skips_its_slots_until_it_is_resumed(app, client):
    app.configure("echo", toml='[schedules.tick]\nhandler = "echo"\nevery = "1s"')
    output(app, "pause", "--schedule", "tick")
    daemon = app.start()
    daemon.wait_for("schedule.paused")
    assert "Paused until it is resumed" in output(app, "schedules")
    assert client.jobs() == []
    before = datetime.now(UTC)
    output(app, "resume", "--schedule", "tick")
    assert client.get(daemon.wait_for("schedule.fired")["job_id"]).run_at > before


@pytest.mark.parametrize("is_timed", [False, True])
def test_nothing_is_caught_up_after_a_pause_that_no_daemon_saw(app, client, sql, is_timed):
    app.configure("echo")
    for owner in ("ann", "bob"):
        client.schedules.put("report", "echo", cron="@yearly", owner=owner)
    target = ("--schedule", "report", "--owner", "ann")
    output(app, "pause", *target, *(["--for", "1h"] if is_timed else []))
    listed = json.loads(output(app, "schedules", "--json"))
    assert [(each["owner"], each["paused"]) for each in listed] == [("ann", True), ("bob", False)]
    sql(
        "update queued.schedule set last_slot = last_slot - interval '2 years',"
        " next_slot = next_slot - interval '2 years'"
    )
    if is_timed:
        client.session.perform(time_travel.advance(HOUR))
    else:
        output(app, "resume", *target)
    assert app.start("--once").wait() == 0
    assert [job.owner for job in client.jobs()] == ["bob"]


def test_removing_a_schedule_ends_its_pause(client):
    client.schedules.put("report", "echo", cron="@yearly")
    assert client.session.perform(pauses.pause("report", Kind.SCHEDULE))
    client.schedules.delete("report")
    assert current(client) == []


@pytest.mark.parametrize("handler", ["work", "async_work"])
def test_a_wait_holds_back_its_handlers_jobs_also_the_prefetched(app, client, handler):
    client.enqueue_many(handler, [{}] * 200)
    asking = client.enqueue(handler, pausing("1h"))
    behind = client.enqueue_many(handler, [{}] * 50)
    app.run(handler, "echo", toml="[queues.default]\nconcurrency = 1")
    [paused] = app.until(lambda: current(client))
    assert (paused.name, paused.kind) == (handler, Kind.HANDLER)
    assert paused.ends_at == client.get(asking).run_at
    assert client.wait(client.enqueue("echo"), 30).state == "completed"
    app.until(lambda: {client.get(each).state for each in behind} == {"pending"})
    assert app.trace("start")[-1]["id"] == asking
    assert "pause" in client.session.perform(waits_for(behind[0]))[0].description
    output(app, "resume", handler)
    assert {client.wait(each, 30).attempts for each in behind} == {1}


def test_a_wait_leaves_an_operators_pause_without_an_end(app, client):
    app.run("work")
    job_id = client.enqueue("work", pausing("1ms", gate="gate"))
    app.wait_for_trace("start")
    client.session.perform(pauses.pause("work", Kind.HANDLER))
    app.open_gate()
    app.until(lambda: client.get(job_id).state == "pending")
    assert [each.ends_at for each in current(client)] == [None]


def test_a_claimed_job_that_waits_for_a_worker_does_not_start_in_a_pause(app, client):
    app.run("work", toml="[queues.default]\nconcurrency = 8")
    with (app.folder / "handlers.py").open("a") as module:
        module.write("\npass_gate('loaded')\n")
    ids = client.enqueue_many("work", [{"gate": "gate"}] * 8)
    app.until(lambda: "pending" not in {client.get(each).state for each in ids})
    client.session.perform(pauses.pause("work", Kind.HANDLER))
    app.open_gate("loaded")
    app.until(lambda: client.get(ids[-1]).state == "pending")
    assert (app.trace("start", id=ids[-1]), client.get(ids[-1]).attempts) == ([], 0)


@pytest.mark.parametrize("by_operator", [True, False])
def test_a_pause_of_a_shared_limit_holds_all_of_its_handlers(app, client, by_operator):
    shared = ('work\nlimit = "api"', 'other_work\nlimit = "api"')
    app.configure(*shared, "echo", toml="[limits.api]\nmax_running = 5")
    assert "api" in app.cli("pause", "--limit", "apo").stderr
    if by_operator:
        output(app, "pause", "--limit", "api", "--for", "1h")
    else:
        client.enqueue("work", pausing("1h"))
    app.start()
    [paused] = app.until(lambda: current(client))
    assert (paused.kind, paused.name, paused.handlers) == ("limit", "api", ["other_work", "work"])
    held = client.enqueue("other_work")
    assert client.wait(client.enqueue("echo"), 30).state == "completed"
    assert client.get(held).state == "pending"
    assert "queued resume --limit api" in output(app, "show", held)
    handlers = json.loads(output(app, "status", "--json"))["handlers"]
    assert {each["name"] for each in handlers if each["paused"]} == {"work", "other_work"}
    output(app, "resume", "--limit", "api")
    assert client.wait(held, 30).state == "completed"
