"""Jobs, transactions and clocks that misbehave beside good ones."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psycopg
import pytest

from tests.support.app import App
from tests.support.stages import claim_all


def test_a_job_that_says_it_was_cancelled_when_it_was_not_fails_alone(app, client):
    command = """[handlers.command]\ncommand = ["sh", "-c", "echo '{\\"cancelled\\": true}' >&3"]"""
    daemon = app.run("work", toml=command)
    ids = [client.enqueue("work", {"code": "raise queued.JobCancelled"}), client.enqueue("command")]
    for job in (client.wait(job_id, 30) for job_id in ids):
        assert (job.state, job.attempts) == ("failed", 1)
        assert "nobody had asked" in job.last_error
        daemon.wait_for("job.failed", job_id=job.id, message=job.message, error=job.last_error)
    assert client.wait(client.enqueue("work", {"code": "1 / 0"}), 30).state == "failed"


def test_a_job_that_writes_to_the_workers_descriptor_is_known_to_have_started(app, client):
    # Its start and the rubbish go out in one write, as they may be read when the daemon is busy.
    scribble = """
        import os
        write = os.write
        os.write = lambda fd, data: write(fd, data + b"rubbish\\n" * data.startswith(b'["BatchS'))
        def run(payload): pass
    """
    app.write("scribble.py", scribble)
    app.run(toml='[handlers.scribble]\ncall = "scribble:run"')
    job = client.wait(client.enqueue("scribble", max_attempts=1), 30)
    assert (job.state, job.attempts) == ("failed", 1)


def test_a_cancellation_from_an_old_snapshot_still_reaches_dependants(app, client, dsn, sql):
    app.run("work")
    parent = client.enqueue("work", delay="1h")
    with psycopg.connect(dsn) as connection:
        connection.execute("set transaction isolation level repeatable read")
        connection.execute("select 1")
        child = client.enqueue("work", after=[parent])
        app.until(lambda: not sql("select from queued.recheck"))
        connection.execute("select queued.cancel(%s)", [parent])
    assert client.wait(child, 30).state == "cancelled"


def test_an_open_transaction_that_holds_a_count_does_not_hold_up_the_daemon(app, client, dsn, sql):
    client.cancel(client.enqueue("work"))
    sql("update queued.job_stats set period = period - interval '5 minutes'")
    with psycopg.connect(dsn) as connection:
        # As after a cancellation in a transaction that has been open for five minutes.
        connection.execute("update queued.job_stats set jobs = jobs + 1")
        app.run("work")
        assert client.wait(client.enqueue("work"), 30).state == "completed"


def test_a_job_committed_long_after_its_enqueue_runs_and_held_nothing_up(app, client, dsn):
    app.run("work")
    with psycopg.connect(dsn) as connection:
        early = client.enqueue("work", connection=connection)
        later = client.enqueue_many("work", [{}] * 2000)
        assert client.wait(later[-1], 30).state == "completed"
    assert client.wait(early, 30).state == "completed"


def test_large_jobs_go_on_when_a_worker_dies_halfway_through_a_result(app, client):
    app.run("work", "echo")
    dies_writing = """
def write(fd, data, write=os.write):
    if len(data) > 1e6:
        write(fd, data[:4_000_000])
        os.kill(os.getpid(), 9)
    return write(fd, data)
if job.attempt == 1: os.write = write
result = 'r' * 8_000_000
"""
    victim = client.enqueue("work", {"code": dies_writing, "filler": "p" * 8_000_000})
    others = client.enqueue_many("echo", ["e" * 8_000_000, "small"])
    job = client.wait(victim, 60)
    assert (job.result, job.attempts) == ("r" * 8_000_000, 2)
    assert [len(client.wait(job_id, 60).result) for job_id in others] == [8_000_000, 5]


def skewed(offset):
    """libfaketime moves the time of day, and leaves the clocks that only count."""
    said = subprocess.check_output(["faketime", "-m", "-f", "+0", "printenv", "LD_PRELOAD"])
    return {
        "LD_PRELOAD": said.decode().strip(),
        "FAKETIME": offset,
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",
    }


def test_hosts_whose_clocks_are_wrong_start_nothing_early_and_steal_nothing(app, client, sql):
    schedule = '[schedules.tick]\nhandler = "echo"\nevery = "1s"'
    for host, offset in [("slow", "-10m"), ("fast", "+10m")]:
        app.configure("async_work", "echo", toml=schedule, daemon=f'state_dir = "{host}"')
        app.start(env=skewed(offset))
        if host == "slow":
            # Not `work`, since time.sleep fails under libfaketime.
            held = client.enqueue("async_work", {"gate": "gate", "code": "result = time.time()"})
            app.wait_for_trace("start")
    producer = f"import queued; print(queued.Client({app.dsn!r}).enqueue('echo', delay='1s'))"
    environment = {**os.environ, **skewed("-10m"), "TZ": "Pacific/Auckland"}
    delayed = subprocess.check_output([sys.executable, "-c", producer], env=environment)
    distant = client.enqueue("echo", delay="5m")

    job = client.wait(int(delayed), 30)
    assert job.started_at - job.created_at >= timedelta(seconds=1)
    app.open_gate()
    job = client.wait(held, 30)
    assert job.attempts == 1
    assert job.finished_at.timestamp() - job.result == pytest.approx(600, abs=30)
    assert client.get(distant).state == "pending"
    ticks = "select count(*), count(distinct run_at) from queued.jobs where run_at < created_at"
    app.until(lambda: sql(ticks)[0][0])
    [(jobs, slots)] = sql(ticks)
    assert jobs == slots


def test_four_daemons_finish_and_purge_beside_bulk_cancels_and_unique_keys(
    tmp_path, client, dsn, sql
):
    def churn(seed):
        for turn in range(15):
            ids = client.enqueue_many("echo", [turn] * 300)
            sql_cancel = "select queued.cancel_many(%s::bigint[])"
            with psycopg.connect(dsn, autocommit=True) as connection:
                connection.execute(sql_cancel, [list(range(ids[-1], ids[-1] - 900, -3 - seed))])
            for key in range(5):
                client.enqueue("echo", unique_key=str((key + seed) % 5), serial_key=str(key))

    with App(tmp_path / "app", dsn) as app:
        retention = '[retention]\ncompleted = "1s"\ncancelled = "1s"'
        for host in "abc":
            app.configure("echo", toml=retention, daemon=f'state_dir = "{host}.d"', file=host)
        daemons = [app.start("--config", host, ready=False) for host in "abcc"]
        for daemon in daemons:
            daemon.wait_for("daemon.ready")
        with ThreadPoolExecutor() as threads:
            churns = threads.map(churn, range(3))
            app.until(lambda: sql("select from queued.outcome limit 1"))
            daemons.pop().kill()
            list(churns)
        app.until(lambda: not sql("select from queued.jobs limit 1"), "all to finish and expire")
        assert sql("select sum(jobs) from queued.job_stats")[0][0] > 3 * 15 * 300
        for event in ("database.error", "chore.failed", "job.outcome_refused"):
            assert not any(daemon.events(event) for daemon in daemons)


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_half_a_million_jobs_falling_due_or_expiring_do_not_stop_heartbeats(app, client, sql):
    old = client.enqueue_many("echo", [0] * 500_000)
    claim_all(sql)
    sql(
        "insert into queued.outcome (id, claim, finished_at, state, counts_attempt, name)"
        " select unnest(ids), token, now() - interval '30 days', 'completed', true, name"
        " from queued.claimed"
    )
    sql("update queued.job set created_at = now() - interval '30 days'")
    ids = client.enqueue_many("echo", [0] * 500_000, delay="1s")
    daemon = app.run("echo", daemon='stale_after = "5s"')
    client.wait(ids[0], 30)
    # It did not wait for all of them.
    assert sql("select from queued.pending where wait_state = 'scheduled' limit 1")
    assert client.wait(ids[-1], 200).state == "completed"
    kept = "select from queued.outcome where id <= %s limit 1"
    app.until(lambda: not sql(kept, old[-1]), timeout=60)
    assert not daemon.events("daemon.lease_lost")
