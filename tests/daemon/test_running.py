"""Starting, passes, slots and stopping."""

import fcntl
import os
import signal
import socket

import psycopg
import pytest

from tests.support.app import App
from tests.support.processes import workers

GATED = {"gate": "gate"}
ONE_SLOT = "[queues.default]\nconcurrency = 1"


def test_run_creates_the_schema_and_an_enqueue_wakes_it(tmp_path, empty_dsn):
    with App(tmp_path / "app", empty_dsn) as app:
        daemon = app.run("echo", daemon='poll_interval = "1h"')
        with psycopg.connect(empty_dsn, autocommit=True) as connection:
            for count in (1, 2, 3):
                connection.execute("select queued.enqueue('echo', '{}')")
                daemon.wait_for("job.completed", count)


@pytest.mark.parametrize("dsn", ["dbname='unclosed", "host=db..invalid"])
def test_a_dsn_that_can_never_work_is_a_bad_config_and_no_outage(tmp_path, dsn):
    with App(tmp_path / "app", dsn) as app:
        app.configure("echo")
        daemon = app.start(ready=False)
        assert daemon.wait() == 78
        assert "The database DSN" in daemon.story()


def test_jobs_start_by_priority_and_then_by_arrival(app, client):
    names, priorities = ("work", "other_work", "async_work"), (0, 5, -1, 0, 9)
    jobs = [
        (-priority, client.enqueue(names[n % 7 % 3], priority=priority))
        for n, priority in enumerate(priorities * 40)
    ]
    # A single attempt turns prefetching off. On a busy host, a prefetched job can miss its
    # deadline and go back to the queue, where a later one may pass it.
    app.configure(*names, toml=ONE_SLOT, defaults="max_attempts = 1")
    assert app.start("--once").wait() == 0
    assert [entry["id"] for entry in app.trace("start")] == [job_id for _, job_id in sorted(jobs)]


def test_a_job_does_not_start_before_its_time(app, client):
    app.run("echo", daemon='poll_interval = "1h"')
    job = client.wait(client.enqueue("echo", delay="300ms"), 30)
    assert job.started_at >= job.run_at > job.created_at


def test_a_queue_runs_its_concurrency_and_holds_up_no_other(app, client):
    toml = "[queues.default]\nconcurrency = 3\n[queues.other]"
    app.run("work", "async_work", 'echo\nqueue = "other"', toml=toml)
    ids = [client.enqueue(name, GATED) for name in ("work", "async_work") * 3]
    app.wait_for_trace("start", count=3)
    assert client.wait(client.enqueue("echo"), 30).state == "completed"
    assert [client.get(job_id).state for job_id in ids] == ["running"] * 3 + ["pending"] * 3


def test_the_queue_option_leaves_other_queues_and_unknown_names_waiting(app, client):
    app.configure("work", 'echo\nqueue = "other"', toml="[queues.other]")
    ids = [client.enqueue(name) for name in ("echo", "work", "nobody")]
    assert app.start("--once", "--queue", "other").wait() == 0
    assert [(job.state, job.attempts) for job in map(client.get, ids)] == [
        ("completed", 1),
        ("pending", 0),
        ("pending", 0),
    ]
    assert app.cli("run", "--queue", "othr").returncode == 78


def test_quick_jobs_do_not_wait_behind_a_slow_one(app, client):
    ids = client.enqueue_many("work", [{}] * 100 + [GATED] + [{}] * 100)
    app.run("work", toml="[queues.default]\nconcurrency = 2")
    slow = ids.pop(100)
    assert {(job.state, job.attempts) for job in map(client.wait, ids)} == {("completed", 1)}
    assert client.get(slow).state == "running"
    assert len(app.trace("start")) == 201


def test_a_backlog_goes_through_in_batches_with_a_folded_log(app, client, sql):
    client.enqueue_many("echo", list(range(20_000)))
    app.configure("echo")
    daemon = app.start("--once")
    assert daemon.wait() == 0
    [[right, claims]] = sql(
        "select count(*) filter (where result::text = payload::text and attempts = 1),"
        " count(distinct claim) from queued.jobs"
        " join (select id, claim from queued.outcome) stored using (id)"
    )
    assert right == 20_000
    assert claims < 2000
    folded = sum(event["count"] for event in daemon.events("jobs.completed"))
    assert folded + len(daemon.events("job.completed")) == 20_000
    assert folded > 10_000


def test_passes_are_skipped_while_the_lock_is_held_but_running_jobs_finish(app, client):
    daemon = app.run("work")
    running = client.enqueue("work", GATED)
    app.wait_for_trace("start")
    with open(app.folder / "state/pass.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        waiting = client.enqueue("work")
        daemon.wait_for("pass.skipped")
        app.open_gate()
        assert client.wait(running, 30).state == "completed"
        once = app.start("--once", ready=False)
        assert once.wait() == 0
        assert once.events("pass.skipped")
        assert client.get(waiting).state == "pending"
    assert client.wait(waiting, 30).state == "completed"


def test_once_keeps_the_lock_until_it_exits(app, client):
    client.enqueue("work", GATED)
    app.configure("work")
    first = app.start("--once")
    app.wait_for_trace("start")
    assert "pass.skipped" in app.cli("run", "--once").stdout
    app.open_gate()
    assert first.wait() == 0


@pytest.mark.parametrize("name", ["work", "async_work"])
def test_sigterm_to_the_group_finishes_short_jobs_and_refunds_long_ones(app, client, name):
    daemon = app.run(name, daemon='shutdown_grace = "2s"')
    short, long = client.enqueue(name, GATED), client.enqueue(name, {"gate": "never"})
    app.wait_for_trace("start", count=2)
    os.killpg(daemon.pid, signal.SIGTERM)
    daemon.wait_for("daemon.stopping")
    late = client.enqueue(name)
    app.open_gate()
    assert daemon.wait() == 0
    assert [(job.state, job.attempts) for job in map(client.get, (short, long, late))] == [
        ("completed", 1),
        ("pending", 0),
        ("pending", 0),
    ]
    assert os.listdir(app.folder / "state/daemons") == []


def test_a_stop_in_the_middle_of_a_flood_repeats_and_strands_nothing(app, client, sql):
    client.enqueue_many("work", [{}] * 20_000)
    daemon = app.run("work")
    daemon.wait_for("job.completed", 200)
    assert daemon.stop() == 0
    counts = dict(sql("select state::text || attempts, count(*) from queued.jobs group by 1"))
    assert counts.keys() <= {"completed1", "pending0"}
    assert counts["completed1"] == len(app.trace("start"))


def test_workers_are_replaced_after_max_jobs(app, client):
    client.enqueue_many("work", [{}] * 12)
    app.configure("work", toml=ONE_SLOT, daemon="max_jobs_per_worker = 3")
    app.start("--once").wait()
    pids = [entry["pid"] for entry in app.trace("start")]
    assert len(pids) == 12
    assert max(map(pids.count, pids)) <= 3


def test_a_worker_is_replaced_when_it_leaks_but_not_for_its_first_job(app, client):
    app.run("work", toml=ONE_SLOT)
    leak = {
        "code": "time.sleep(0.05); os.__dict__.setdefault('leak', []).append(b'x' * 200_000_000)"
    }
    for _ in range(3):
        client.wait(client.enqueue("work", leak), 30)
    first, second, third = (entry["pid"] for entry in app.trace("start"))
    assert first == second != third


def test_fifty_handlers_do_not_mean_fifty_processes(app, client):
    toml = "".join(
        f'[handlers.h{n}]\ncall = "handlers:echo"\nenv = {{ N = "{n % 12}" }}\n' for n in range(50)
    )
    daemon = app.run(toml=toml)
    app.until(lambda: len(workers(daemon)) <= 3)
    assert client.wait(client.enqueue("h0", 1), 30).result == 1


def test_systemd_hears_ready_status_pings_and_stopping(app, client, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0queued-test-{os.getpid()}")
        systemd.settimeout(30)

        def hear(message):
            while systemd.recv(4096).decode() != message:
                pass

        app.configure("work", toml=ONE_SLOT)
        client.enqueue_many(
            "work", [{"code": "assert 'NOTIFY_SOCKET' not in os.environ; pass_gate()"}] * 3
        )
        variables = {"NOTIFY_SOCKET": f"@queued-test-{os.getpid()}", "WATCHDOG_USEC": "400000"}
        daemon = app.start(env=variables, ready=False)
        for message in ("READY=1", "STATUS=1 running, 2 waiting", "WATCHDOG=1", "WATCHDOG=1"):
            hear(message)
        daemon.signal(signal.SIGTERM)
        hear("STOPPING=1")
        app.open_gate()
        assert daemon.wait() == 0


def test_retention_deletes_old_final_jobs_and_nothing_else(app, client, sql):
    retention = '[retention]\ncompleted = "0s"\nfailed = "forever"'
    parent = client.enqueue("work")
    kept = [
        parent,
        client.enqueue("work", {"code": "1/0"}),
        client.enqueue("nobody"),
        client.enqueue("nobody", after=[parent]),
    ]
    client.enqueue_many("echo", [{}] * 5000)
    app.run("work", "echo", toml=retention)
    app.until(lambda: sql("select array_agg(id order by id) from queued.jobs") == [(kept,)])
    assert sql("select sum(jobs) from queued.job_stats where name = 'echo'") == [(5000,)]
