"""Keys, dependencies, limits and schedules among three daemons, judged by the handlers' traces."""

import itertools
import os
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psycopg
import pytest

import queued

GATED = {"gate": "gate"}


def three(app, *names, **settings):
    app.configure(*names, **settings)
    daemons = [app.start(ready=False) for _ in range(3)]
    for daemon in daemons:
        daemon.wait_for("daemon.ready")
    return daemons


def kill_each_in_turn(app, daemons, *, every):
    for number, daemon in enumerate(daemons, 1):
        app.wait_for_trace("start", count=number * every)
        daemon.kill()
        app.start(ready=False)


def racing(produce, producers=6):
    with ThreadPoolExecutor(producers) as threads:
        return list(threads.map(produce, range(producers)))


def test_racing_producers_all_get_the_one_live_job(app, client, sql):
    three(app, "work")

    def produce(number):
        if number % 3 == 0:
            return client.enqueue_many("work", [GATED] * 2, unique_key="k")
        if number % 3 == 1:
            return [client.enqueue("work", GATED, unique_key="k")]
        return sql("select queued.enqueue('work', '{\"gate\": \"gate\"}', unique_key => 'k')")[0]

    [job_id] = set(itertools.chain(*racing(produce)))
    assert client.enqueue("other", unique_key="k") != job_id
    app.open_gate()
    client.wait(job_id, 30)
    ids = racing(lambda _: [client.enqueue("work", unique_key="k") for _ in range(100)])
    for new_id in set(itertools.chain(*ids)):
        assert client.wait(new_id, 30).state == "completed"
    assert [entry["event"] for entry in app.trace()] == ["start", "end"] * (len(app.trace()) // 2)


def test_a_unique_job_exists_when_the_first_producer_rolls_back(app, client, dsn, sql):
    with psycopg.connect(dsn) as first, ThreadPoolExecutor(1) as threads:
        lost = client.enqueue("work", unique_key="k", connection=first)
        second = threads.submit(client.enqueue, "work", unique_key="k")
        app.until(lambda: sql("select from pg_locks where not granted"))
        first.rollback()
        assert client.get(second.result()).id != lost


def test_a_serial_key_keeps_order_through_retries_and_crashes(app, client):
    daemons = three(app, "work", "async_work", defaults='backoff = "10ms"\nmax_attempts = 20')
    flaky = {"code": "if job.attempt == 1: result = queued.fail('Again')"}

    def produce(key):
        return [
            client.enqueue(
                ("work", "async_work")[n % 2],
                {"seconds": 0.005, "tag": key, **(flaky if n % 5 == 0 else {})},
                serial_key=f"key {key}",
                priority=n,
            )
            for n in range(30)
        ]

    lines = racing(produce)
    kill_each_in_turn(app, daemons, every=50)
    for key, ids in enumerate(lines):
        assert client.wait(ids[-1], 60).state == "completed"
        seen = [entry["id"] for entry in app.trace(tag=key)]
        assert seen == sorted(seen)
        assert set(seen) == set(ids)


def test_a_line_behind_one_key_holds_up_no_other_job(app, client):
    app.run("work")
    line = client.enqueue_many("work", [GATED] + [{}] * 2000, serial_key="busy")
    assert client.wait(client.enqueue("work", serial_key="free"), 30).state == "completed"
    client.cancel(line[1])
    app.open_gate()
    client.wait(line[3], 30)
    assert [e["id"] for e in app.trace("start") if e["id"] in line][:3] == [line[0], *line[2:4]]


def test_fan_out_and_fan_in_pass_results_along_through_crashes(app, client):
    daemons = three(app, "work", defaults="max_attempts = 20")
    root = client.enqueue("work", {"code": "result = 3"})
    part = {"seconds": 0.01, "code": "result = sum(job.results.values())"}
    parts = client.enqueue_many("work", [part] * 200, after=[root])
    total = client.enqueue("work", part, after=parts)
    kill_each_in_turn(app, daemons, every=40)
    assert client.wait(total, 60).result == 600
    order = [entry["id"] for entry in app.trace()]
    ranks = [(job_id > root) + (job_id == total) for job_id in order]
    assert ranks == sorted(ranks)


def test_dependants_of_a_failure_are_cancelled_and_retried_with_it(app, client):
    app.run("work")
    slow = client.enqueue("work", GATED)
    parent = client.enqueue("work", {"code": "open('fixed')"})
    child = client.enqueue("work", {"code": "result = list(job.results)"}, after=[slow, parent])
    grandchild = client.enqueue("work", after=[child])
    assert client.wait(grandchild, 30).state == "cancelled"
    assert client.get(child).message == f"Job {parent}, which this job waited for, failed."
    with pytest.raises(queued.WrongState, match="Retry that one first"):
        client.retry(child)
    app.open_gate("fixed")
    app.open_gate()
    client.retry(parent)
    new_child = client.get(child).retried_as
    assert client.retry(child) == new_child
    assert client.wait(new_child, 30).result == [slow, parent]


def test_a_job_may_finish_while_its_follower_is_being_enqueued(app, client, dsn):
    app.run("work", daemon='poll_interval = "100ms"')
    first = client.enqueue("work", GATED, serial_key="k")
    app.wait_for_trace("start")
    with psycopg.connect(dsn) as open_transaction:
        followers = [
            client.enqueue("work", connection=open_transaction, **option)
            for option in ({"after": [first]}, {"serial_key": "k"}, {})
        ]
        app.open_gate()
        assert client.wait(first, 30).state == "completed"
        assert client.wait(client.enqueue("work"), 30).state == "completed"
    assert [client.wait(job_id, 30).state for job_id in followers] == ["completed"] * 3


def test_a_row_locked_by_an_open_transaction_holds_up_no_other_outcome(app, client, dsn):
    app.run("work")
    locked, free = client.enqueue_many("work", [GATED] * 2)
    app.wait_for_trace("start", count=2)
    with psycopg.connect(dsn) as open_transaction:
        open_transaction.execute("select queued.cancel(%s)", [locked])
        app.open_gate()
        assert client.wait(free, 30).state == "completed"
        open_transaction.rollback()
    assert client.wait(locked, 30).state == "completed"


def test_max_running_holds_across_daemons_and_their_deaths(app, client):
    daemons = three(app, "work\nmax_running = 2\nmax_attempts = 20")
    # Locks show true overlap, since a killed job lets go of its own.
    code = (
        "import fcntl\n"
        "for seat in 'ab':\n"
        " with open(seat, 'w') as file:\n"
        "  try: fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)\n"
        "  except BlockingIOError: continue\n"
        "  trace('seated', job, seat=seat); time.sleep(0.02); break\n"
        "else: raise RuntimeError('a third')"
    )
    ids = racing(lambda _: client.enqueue_many("work", [{"code": code}] * 20))
    kill_each_in_turn(app, daemons, every=30)
    assert {client.wait(job_id, 60).state for job_id in itertools.chain(*ids)} == {"completed"}
    assert app.trace("seated", seat="b")


def test_no_window_holds_more_starts_than_the_rate_limit(app, client):
    daemons = three(app, 'work\nrate_limit = "10/400ms"\nmax_attempts = 20')
    payloads = [{"seconds": 0.5 * (n % 10 == 0)} for n in range(15)]
    ids = racing(lambda _: client.enqueue_many("work", payloads))
    kill_each_in_turn(app, daemons, every=20)
    assert {client.wait(job_id, 60).state for job_id in itertools.chain(*ids)} == {"completed"}
    starts = sorted(entry["at"] for entry in app.trace("start"))
    assert min(b - a for a, b in zip(starts, starts[10:], strict=False)) >= 0.4


EVERY_SECOND = '[schedules.tick]\nhandler = "work"\nevery = "1s"\n'


def test_a_slot_fires_once_however_many_daemons_come_and_go(app, client):
    payload = (
        "overlap = true\npayload = { code = \"trace('slot', job, slot=job.run_at.timestamp())\" }"
    )
    daemons = three(app, "work", toml=EVERY_SECOND + payload + '\n[retention]\ncompleted = "0s"')
    kill_each_in_turn(app, daemons, every=1)
    app.wait_for_trace("slot", count=5)
    jobs_of = defaultdict(set)
    for entry in app.trace("slot"):
        jobs_of[entry["slot"]].add(entry["id"])
    assert all(slot.is_integer() and len(ids) == 1 for slot, ids in jobs_of.items())


def test_a_schedule_catches_up_once_and_never_fires_for_its_own_past(app, client, sql):
    app.configure("work", toml='[schedules.nightly]\nhandler = "work"\ncron = "@daily"')
    app.start("--once").wait()
    assert client.jobs() == []
    sql("update queued.schedule set last_slot = last_slot - interval '120 hours'")
    daemon = app.start("--once")
    daemon.wait()
    [job] = client.jobs()
    assert job.state == "completed"
    assert timedelta(0) <= job.created_at - job.run_at < timedelta(days=1)
    assert daemon.wait_for("schedule.skipped")["count"] == 4


def test_slots_do_not_pile_up_behind_a_slow_run(app, client):
    daemon = app.run("work", toml=EVERY_SECOND + 'payload = { gate = "gate" }')
    daemon.wait_for("schedule.skipped", count=2)
    assert len(client.jobs()) == 1


def test_an_old_config_does_not_undo_a_new_ones_schedule(app, client):
    for tag in ("old", "new"):
        toml = EVERY_SECOND + f'payload = {{ tag = "{tag}" }}'
        app.configure("work", toml=toml, file=f"{tag}.toml")
    os.utime(app.folder / "old.toml", (1e9, 1e9))
    new = app.start("--config", "new.toml")
    new.wait_for("schedule.fired")
    app.start("--config", "old.toml").wait_for("schedule.superseded", count=2)
    assert {job.payload["tag"] for job in client.jobs()} == {"new"}
    new.stop()
    app.wait_for_trace("start", tag="old")


def test_an_open_cancellation_at_the_head_of_a_line_does_not_make_daemons_spin(
    app, client, dsn, sql
):
    app.run("work")
    first, second = client.enqueue_many("work", [{"gate": "gate"}, {}], serial_key="k")
    app.wait_for_trace("start")
    with psycopg.connect(dsn) as connection:
        connection.execute("select queued.cancel(%s)", [second])
        app.open_gate()
        client.wait(first, 30)
        [[before]] = sql("select txid_current()")
        sql("select pg_sleep(2)")
        assert sql("select txid_current()")[0][0] - before < 200
        connection.rollback()
    assert client.wait(second, 30).state == "completed"


def test_handlers_that_wait_for_a_unique_key_hold_up_no_plain_enqueue(app, client, dsn, sql):
    app.run("work")
    with psycopg.connect(dsn) as connection:
        wanted = client.enqueue("later", unique_key="k", connection=connection)
        keyed = {"code": "result = job.enqueue('later', unique_key='k')"}
        ids = client.enqueue_many("work", [keyed] * 2)
        blocked = "select from pg_stat_activity where %s = any(pg_blocking_pids(pid))"
        app.until(lambda: len(sql(blocked, connection.info.backend_pid)) == 2)
        plain = client.enqueue("work", {"code": "job.enqueue('later')"})
        assert client.wait(plain, 20).state == "completed"
    assert [client.wait(job_id, 30).result for job_id in ids] == [wanted] * 2


def test_the_dependants_of_a_locked_parent_hold_up_no_other_job(app, client, dsn):
    parent = client.enqueue("work")
    with psycopg.connect(dsn) as connection:
        connection.execute("select queued.cancel(%s)", [parent])
        children = client.enqueue_many("work", [{}] * 1100, after=[parent])  # more than a batch
        app.run("work")
        keyed = client.enqueue("work", serial_key="k")
        follower = client.enqueue("work", after=[keyed])
        assert client.wait(follower, 15).state == "completed"
    assert client.wait(children[-1], 30).state == "cancelled"


def test_a_slot_fires_though_the_daemon_whose_definition_ruled_died_just_before(app, client, sql):
    for tag in ("old", "new"):
        toml = f'[schedules.daily]\nhandler = "work"\nevery = "24h"\npayload.tag = "{tag}"'
        app.configure("work", toml=toml, daemon='stale_after = "3s"', file=f"{tag}.toml")
    os.utime(app.folder / "old.toml", (1e9, 1e9))
    new = app.start("--config", "new.toml")
    app.until(lambda: sql("update queued.schedule set last_slot = '2020-01-01' returning 1"))
    old = app.start("--config", "old.toml")
    old.wait_for("schedule.superseded")
    new.kill()
    old.wait_for("schedule.fired")
    assert len(client.jobs()) == len(old.events("schedule.superseded")) == 1


def test_a_schedule_fires_while_two_configs_of_one_age_disagree_on_its_times(app, sql):
    for tag, cron in (("even", "*/2"), ("odd", "1-59/2")):
        toml = f'[schedules.tick]\nhandler = "work"\ncron = "{cron} * * * *"'
        os.utime(app.configure("work", toml=toml, file=f"{tag}.toml"), (1, 1))  # as Nix has them
    app.start("--config", "even.toml")
    ruling = app.until(lambda: sql("select definition from queued.schedule"))
    app.start("--config", "odd.toml").wait_for("schedule.superseded")
    assert sql("select definition from queued.schedule") == ruling


def test_locked_dependants_of_many_finished_parents_hold_up_no_serial_line(app, client, dsn, sql):
    parents = client.enqueue_many("work", [{}] * 1100, delay="1h")  # more than a batch
    [[children]] = sql(
        "select array_agg(queued.enqueue('work', after => array[p])) from unnest(%s::bigint[]) p",
        parents,
    )
    app.run("work")
    app.until(lambda: not sql("select from queued.recheck"))
    with psycopg.connect(dsn) as connection:
        connection.execute("select queued.cancel_many(%s::bigint[])", [children])
        sql("select queued.cancel_many(%s::bigint[])", parents)
        _, second = client.enqueue_many("work", [{}, {}], serial_key="k")
        assert client.wait(second, 15).state == "completed"
        connection.rollback()
    assert {client.wait(children[place], 30).state for place in (0, -1)} == {"cancelled"}
