"""Schedules that are made at run time, and how they meet those of the config."""

import asyncio
import json
import os
import uuid
from dataclasses import replace
from datetime import timedelta

import pytest
from psycopg.conninfo import make_conninfo

import queued

YEARLY = '[schedules.nightly]\nhandler = "echo"\ncron = "@yearly"'


def age(sql, years):
    """Makes it look as if no daemon had run for so long."""
    sql(
        "update queued.schedule set last_slot = last_slot - make_interval(years => %s),"
        " next_slot = next_slot - make_interval(years => %s)",
        years,
        years,
    )


def once(app):
    daemon = app.start("--once")
    assert daemon.wait() == 0
    return daemon


@pytest.mark.parametrize(
    ("field", "mistakes"),
    [
        ("name", [{"name": ""}, {"name": "a\x1eb"}, {"name": 5}]),
        ("handler", [{"handler": "a\x1f"}, {"handler": None}]),
        ("cron", [{"cron": None}, {"cron": "0 0 30 2 *"}, {"cron": "* *"}, {"cron": 5}]),
        ("every", [{"every": "1h"}, {"cron": None, "every": "10ms"}]),
        ("timezone", [{"timezone": "Mars"}, {"cron": None, "every": 60, "timezone": "Asia/Tokyo"}]),
        ("payload", [{"payload": {"a": object()}}]),
        ("priority", [{"priority": 10**10}]),
        ("overlap", [{"overlap": "no"}]),
        ("tenant", [{"tenant": ""}]),
        ("owner", [{"owner": ""}]),
    ],
)
def test_a_bad_value_is_named_before_anything_is_sent(tmp_path, field, mistakes):
    with queued.Client(f"host={tmp_path}") as client:
        for mistake in mistakes:
            with pytest.raises(queued.InvalidValue, match=field) as caught:
                client.schedules.put(**{"name": "s", "handler": "h", "cron": "@daily"} | mistake)
            assert caught.value.field == field


def test_owners_share_no_names_and_no_lines_even_through_a_granted_role(dsn, sql):
    role = f"role_{uuid.uuid4().hex}"
    sql(f"create role {role} login; select queued.grant_to('{role}')")
    with queued.Client(make_conninfo(dsn, user=role)) as client:
        ann, bob = client.as_owner("ann").schedules, client.as_owner("bob").schedules
        made = ann.put("s", "echo", cron="0 2 * * *", timezone="asia/tokyo", payload=[1])
        assert (made.timezone, made.next_slot.hour, made.tenant) == ("Asia/Tokyo", 17, "ann")
        assert bob.list() == [] and not bob.delete("s") and not client.schedules.delete("s")
        for call in (bob.get, bob.run, client.schedules.get):
            with pytest.raises(queued.ScheduleNotFound):
                call("s")
        with pytest.raises(queued.InvalidValue, match="another owner"):
            bob.list(owner="ann")
        assert bob.put("s", "echo", every="36h").every == timedelta(hours=36)
        assert ann.list() == [made] == client.schedules.list(limit=1)
        assert client.schedules.list(after=made) == [client.schedules.get("s", owner="bob")]
        assert [client.get(each.run("s")).owner for each in (ann, bob)] == ["ann", "bob"]
        with pytest.raises(queued.WrongState, match="still live"):
            ann.run("s")
        fixed = client.as_owner("cy", tenant="acme").schedules
        assert fixed.put("s", "echo", every="1h").tenant == "acme"

    async def delete():
        async with queued.AsyncClient(dsn) as client:
            assert await client.as_owner("bob").schedules.delete("s")
            return [each.owner for each in await client.schedules.list()]

    assert asyncio.run(delete()) == ["ann", "cy"]


@pytest.mark.slow
def test_each_catches_up_once_among_two_daemons_and_bad_ones_stop_no_other(app, client, sql):
    for number in range(120):  # more than a batch
        client.schedules.put(f"s{number}", "echo", cron="@yearly", payload=number, tenant="acme")
    age(sql, 3)
    client.schedules.put("s0", "echo", cron="@yearly", payload=0, tenant="acme")  # loses no slot
    client.schedules.put("s1", "echo", cron="0 0 2 1 *")  # New times do not fire for the past.
    sql("update queued.schedule set timezone = 'Mars/Base' where name = 's2'")
    sql("update queued.schedule set handler = null where name = 's3'")
    app.configure("echo")
    daemons = [app.start(ready=False)]
    app.configure("echo", daemon='state_dir = "other"', file="other.toml")
    daemons.append(app.start("--config", "other.toml"))
    app.until(lambda: not sql("select from queued.schedule where next_slot < now()"))
    jobs = client.jobs(limit=999)
    assert sorted(job.payload for job in jobs) == [0, *range(4, 120)]
    assert {job.tenant for job in jobs} == {"acme"}
    first = client.schedules.get("s0")
    assert (first.skipped, first.last_job_at) == (2, client.get(first.last_job_id).run_at)
    assert first.last_skipped_at > first.last_job_at
    assert [each.name for each in client.schedules.list() if each.problem] == ["s2", "s3"]
    app.until(lambda: any(each.events("schedule.failed", schedule="s2") for each in daemons))

    client.schedules.put("slow", "unserved", every="1s", owner="ann")  # The daemons are idle now.
    app.until(lambda: any(each.events("schedule.skipped", owner="ann") for each in daemons))
    [job] = client.jobs(name="unserved")
    assert client.schedules.get("slow", owner="ann").last_job_at == job.run_at


@pytest.mark.slow
def test_a_config_takes_a_name_and_does_not_fire_for_the_time_it_was_removed(app, client, sql):
    made = client.schedules.put("nightly", "other", every="1000d")
    owned = client.schedules.put("nightly", "other", every="1000d", owner="ann")
    os.utime(app.configure("echo", toml=YEARLY), (1e9, 1e9))
    assert once(app).events("schedule.replaced", schedule="nightly")
    taken = client.schedules.get("nightly")
    assert (taken.handler, taken.in_config, taken.next_slot.month) == ("echo", True, 1)
    assert client.schedules.get("nightly", owner="ann") == owned
    assert client.schedules.delete("nightly", owner="ann")
    assert client.schedules.get("nightly (run time)") == replace(made, name="nightly (run time)")
    assert client.schedules.delete("nightly (run time)")
    for schedules in (client.schedules, client.as_owner("bob").schedules):
        with pytest.raises(queued.InvalidValue, match="in the config"):
            schedules.put("nightly", "other", every="1h")
    with pytest.raises(queued.InvalidValue, match="in the config"):
        client.schedules.delete("nightly")

    app.configure("echo", file="without.toml")
    app.start("--once", "--config", "without.toml").wait()
    assert client.schedules.list() == []
    age(sql, 2)
    once(app)  # Its config has not changed, so this host was only down.
    assert len(client.jobs()) == 1

    app.configure("echo")
    once(app)
    age(sql, 2)
    app.configure("echo", toml=YEARLY)
    once(app)
    assert len(client.jobs()) == 1


def test_a_schedule_that_moves_into_the_config_fires_its_missed_slot_once(app, client, sql):
    client.schedules.put("nightly", "echo", cron="@yearly")
    sql("update queued.schedule set last_slot = last_slot - interval '1 year'")
    app.configure("echo", toml=YEARLY)
    once(app)
    assert [(each.name, each.in_config) for each in client.schedules.list()] == [("nightly", True)]
    assert len(client.jobs()) == 1


def test_the_commands_add_list_run_and_remove(app, client):
    def cli(*arguments, status=0):
        done = app.cli("schedules", *arguments)
        assert done.returncode == status, done.stderr
        return done.stdout

    app.configure("echo", toml=YEARLY)
    cli("add", "nightly", "echo", "--every", "1h", status=2)
    assert "every 1h" in cli("add", "s", "echo", '{"a": 1}', "--every", "1h", "--owner", "ann")
    job = client.get(int(cli("run", "nightly")))
    nightly, added = json.loads(cli("--json"))
    assert (nightly["last_job_id"], nightly["last_job_state"]) == (job.id, "pending")
    assert (added["owner"], added["in_config"]) == ("ann", False)
    assert client.schedules.get("s", owner="ann").payload == {"a": 1}
    cli("remove", "s", "--owner", "ann")
    assert client.schedules.list(owner="ann") == []
