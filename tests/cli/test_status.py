"""What the reports say about the jobs and handlers that a daemon's row describes."""

import json

from queued.store.admin.migrate import LATEST
from tests.cli.test_doctor import examine

ERROR = "ModuleNotFoundError: No module named 'acme'"


def add_daemon(shell, daemon_id, **broken):
    shell.sql(
        "insert into queued.daemon (id, stale_after, pid, host, instance, queues, handlers,"
        " schedules, broken, schema_version) values (%s, '1h', 1, %s, 'i', %s, %s, '{}', %s, %s)",
        daemon_id,
        f"host{daemon_id}",
        json.dumps({"short": 4, "long": 2}),
        json.dumps({"ok": "short", "boom": "short", "linger": "long"}),
        json.dumps(broken),
        LATEST,
    )


def claim(shell, daemon_id, name, count, *, prefetched=False, **options):
    ids = shell.client.enqueue_many(name, [{}] * count, **options)
    shell.sql(
        "with taken as (delete from queued.pending where id = any(%s) returning id)"
        " insert into queued.claimed"
        " (token, daemon_id, started_at, max_attempts, at_most_once, name, ids, started)"
        " select nextval('queued.claim_token'), %s, now(), 1, false, %s, array_agg(id),"
        " case when %s then '{}' else array_agg(id) end from taken",
        ids,
        daemon_id,
        name,
        prefetched,
    )
    return ids


def test_no_more_jobs_are_running_than_their_queue_has_slots(shell):
    add_daemon(shell, 1)
    add_daemon(shell, 2)
    claim(shell, 1, "ok", 66, prefetched=True)
    claim(shell, 1, "boom", 1)
    claim(shell, 1, "linger", 1)
    claim(shell, 2, "ok", 6)
    claim(shell, 2, "removed", 1)
    status = shell.json("status")
    backlogs = {each["name"]: each["backlog"] for each in status["handlers"]}
    assert {name: (each["running"], each["prefetched"]) for name, each in backlogs.items()} == {
        "ok": (7, 65),
        "boom": (1, 0),
        "linger": (1, 0),
        "removed": (1, 0),
    }
    assert [(each["running"], each["prefetched"]) for each in status["daemons"]] == [
        (5, 63),
        (5, 2),
    ]
    lines = [line.split() for line in shell.ok("status").splitlines()]
    assert "PREFETCHED" in lines[0] and any(line[:1] == ["ok"] and "65" in line for line in lines)


def test_show_names_the_running_job_that_had_the_unique_key(shell):
    [first] = claim(shell, 1, "ok", 1, unique_key="k")
    shell.client.cancel(first)
    second = shell.client.enqueue("ok", unique_key="k")
    [wait, _] = shell.json(f"show {second}")["waits_for"]
    assert (wait["reason"], wait["job_ids"]) == ("unique_key", [first])
    assert f"the end of job {first}, which has the same unique key" in shell.ok(f"show {second}")


def test_show_names_the_job_of_the_same_schedule_that_a_retry_waits_for(shell):
    shell.client.schedules.put("nightly", "ok", cron="@daily")

    def fire():
        return shell.client.schedules.run("nightly")

    shell.client.cancel(cancelled := fire())
    earlier = fire()
    retried = shell.client.retry(cancelled)
    [wait, _] = shell.json(f"show {retried}")["waits_for"]
    assert (wait["reason"], wait["job_ids"]) == ("schedule", [earlier])
    assert '"nightly"' in wait["description"]
    assert [each["reason"] for each in shell.json(f"show {earlier}")["waits_for"]] == ["unserved"]


def test_show_status_and_doctor_name_a_broken_handler(shell):
    add_daemon(shell, 1, ok=ERROR + "\x1b[2J")
    job_id, other_id = shell.client.enqueue("ok"), shell.client.enqueue("boom")
    for text in (shell.ok(f"show {job_id}"), shell.ok("status"), shell.run("doctor").stdout):
        assert f'"ok" cannot be loaded on host1 ({ERROR}' in text
        assert "its turn" not in text and "\x1b" not in text
    assert "queued reload" in examine(shell, 78)["handlers"]
    assert "its turn" in shell.ok(f"show {other_id}")

    add_daemon(shell, 2)
    assert "its turn" in shell.ok(f"show {job_id}") and ERROR in shell.ok("status")
