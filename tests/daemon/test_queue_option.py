"""`queue=` runs a job in another queue than its handler's."""

import json

import pytest

from queued import InvalidValue
from queued.store.reports.waiting import waits_for

QUEUES = "[queues.default]\nconcurrency = 1\n[queues.side]\nconcurrency = 2\n"


def waits(client, job_id):
    return [each.description for each in client.session.perform(waits_for(job_id))]


def test_it_uses_the_slots_of_that_queue_also_for_later_attempts_and_retries(app, client):
    app.run("work", toml=QUEUES)
    client.enqueue("work", {"gate": "gate"})
    app.wait_for_trace("start")
    behind = client.enqueue("work")
    code = "result = queued.fail('No', retry=True)"
    failed = client.wait(client.enqueue("work", {"code": code}, queue="side"), 30)
    assert (failed.state, failed.attempts, failed.queue) == ("failed", 3, "side")
    assert client.wait(client.retry(failed.id), 30).queue == "side"
    assert client.get(behind).state == "pending"


def test_priorities_hold_between_a_handlers_two_lines_in_its_own_queue(app, client):
    ids = [
        client.enqueue("work", priority=-n, queue="default" if n % 2 else None) for n in range(6)
    ]
    app.run("work", toml=QUEUES)
    assert {client.wait(each, 30).state for each in ids} == {"completed"}
    assert [each["id"] for each in app.trace("start")] == ids


@pytest.mark.parametrize("limit", ["max_running = 1", "max_running_per_tenant = 1"])
def test_a_handlers_limit_covers_all_of_its_queues(app, client, limit):
    queues = [None, "default", "side"] * 8
    ids = [client.enqueue("work", {"seconds": 0.005}, queue=each) for each in queues]
    app.run(f"work\n{limit}", toml=QUEUES.replace("= 1", "= 2"))
    assert {client.wait(each, 30).state for each in ids} == {"completed"}
    assert [each["event"] for each in app.trace()] == ["start", "end"] * len(ids)


def test_an_unknown_or_paused_queue_holds_the_job_and_says_so(app, client):
    app.run("work", toml=QUEUES)
    assert app.cli("pause", "side").returncode == 0
    stored = app.cli("enqueue", "work", "--queue", "gone")
    assert 'no daemon serves "work" in the queue "gone"' in stored.stderr
    paused = client.enqueue("work", queue="side")
    expired = client.enqueue("work", queue="gone", expires="10ms")
    assert client.wait(client.enqueue("work"), 30).state == "completed"
    assert client.wait(expired, 30).state == "cancelled"
    assert waits(client, int(stored.stdout)) == [
        'a daemon: none that is running serves "work" in the queue "gone"'
    ]
    assert "pause" in waits(client, paused)[0]
    assert "Nobody serves work in the queue gone" in app.cli("status").stdout
    [handler] = json.loads(app.cli("status", "--json").stdout)["handlers"]
    assert handler["backlog"]["by_queue"] == {"gone": 1, "side": 1}
    assert app.cli("resume", "side").returncode == 0
    assert client.wait(paused, 30).state == "completed"


@pytest.mark.parametrize("once", [[], ["--once"]])
def test_a_daemon_of_one_queue_loads_another_queues_handler_when_it_gets_its_job(app, client, once):
    app.configure("echo", toml=QUEUES + '[handlers.absent]\ncall = "nowhere:run"')
    own, broken = client.enqueue("echo"), client.enqueue("absent", queue="side")
    sent = client.enqueue("echo", 7, queue="side")
    daemon = app.start("--queue", "side", *once)
    assert client.wait(sent, 30).result == 7
    daemon.wait_for("handler.broken", handler="absent")
    assert {client.get(each).state for each in (own, broken)} == {"pending"}


@pytest.mark.python311
def test_a_job_may_wait_for_its_own_handler_only_in_another_queue(app, client):
    app.run("work", toml=QUEUES)
    code = "result = queued.Client().wait(job.enqueue('work', queue='side', delay={!r}), 30).state"
    other = client.enqueue("work", {"code": code.format("0s")})
    assert client.wait(other, 30).result == "completed"
    same = client.enqueue("work", {"code": code.format("1h")}, queue="side")
    assert "its own queue" in client.wait(same, 30).last_error


def test_no_name_can_pass_for_a_line_of_another_handler(app, client):
    forged = client.enqueue("\x1fside\x1fwork")
    with pytest.raises(InvalidValue, match="unit separator"):
        client.enqueue("work", queue="side\x1f")
    app.run("work", toml=QUEUES)
    assert client.wait(client.enqueue("work", queue="side"), 30).state == "completed"
    assert client.get(forged).state == "pending"
