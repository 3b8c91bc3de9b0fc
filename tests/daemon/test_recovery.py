"""What happens when a worker, a daemon or a host dies, and what must not happen while they live."""

import os
import signal
import tempfile
from contextlib import suppress

import pytest

from tests.support.processes import children, is_dead

GATED = {"gate": "gate"}


@pytest.mark.parametrize(
    ("code", "cause"), [("ctypes.string_at(0)", "SIGSEGV"), ("os._exit(0)", "status 0")]
)
def test_a_job_that_kills_its_worker_starts_max_attempts_times(app, client, code, cause):
    daemon = app.run("work")
    job = client.wait(client.enqueue("work", {"code": code}), 30)
    assert (job.state, job.attempts, len(app.trace("start"))) == ("failed", 3, 3)
    assert cause in job.last_error
    assert cause not in job.message
    recovered = daemon.wait_for("job.recovered", job_id=job.id, handler="work")
    assert cause in recovered["cause"]
    assert "attempt 1 of 3" in recovered["message"]


def test_a_crash_among_jobs_claimed_ahead_costs_only_the_culprit(app, client):
    payloads = [{}] * 300 + [{"code": "os._exit(1)"}] + [{}] * 300
    ids = client.enqueue_many("work", payloads)
    app.run("work")
    jobs = [client.wait(job_id, 30) for job_id in ids]
    assert [(job.state, job.attempts) for job in jobs] == (
        [("completed", 1)] * 300 + [("failed", 3)] + [("completed", 1)] * 300
    )
    assert len(app.trace("start")) == 603


def test_an_async_job_that_kills_a_shared_process_is_found_out(app, client):
    app.run("async_work", toml="[queues.default]\nconcurrency = 21")
    good = client.enqueue_many("async_work", [GATED] * 20)
    app.wait_for_trace("start", count=20)
    assert len({entry["pid"] for entry in app.trace()}) == 1
    culprit = client.wait(client.enqueue("async_work", {"code": "os._exit(1)"}), 30)
    app.open_gate()
    assert (culprit.state, culprit.attempts) == ("failed", 3)
    assert {(job.state, job.attempts) for job in map(client.wait, good)} == {("completed", 1)}


def test_the_next_daemon_recovers_a_killed_one_after_its_jobs_are_dead(app, client):
    first = app.run("work")
    code = (
        "import subprocess\n"
        "if job.attempt == 1:\n"
        " child = subprocess.Popen(['sleep', '99'], start_new_session=True)\n"
        " trace('child', job, child=child.pid); hold_gil(99)"
    )
    job_id = client.enqueue("work", {"code": code})
    started = app.wait_for_trace("child")
    first.kill()
    second = app.start()
    recovered = second.wait_for("job.recovered", job_id=job_id)
    assert is_dead(started["pid"])
    assert is_dead(started["child"])
    assert "died" in recovered["cause"]
    job = client.wait(job_id, 30)
    assert [attempt.outcome for attempt in job.history] == ["abandoned", "completed"]
    assert job.attempts == 2


def test_jobs_die_even_if_the_warden_was_killed_too(app, client):
    first = app.run("work")
    job_id = client.enqueue("work", {"code": "if job.attempt == 1: hold_gil(99)"})
    worker = app.wait_for_trace("start")["pid"]
    first.signal(signal.SIGSTOP)
    os.kill(*children(first, "queued.system.warden"), signal.SIGKILL)
    first.kill()
    app.start().wait_for("job.recovered", job_id=job_id)
    assert is_dead(worker)


def test_a_killed_warden_is_replaced(app, client):
    daemon = app.run("work")
    client.enqueue("work", {"code": "hold_gil(99)"})
    worker = app.wait_for_trace("start")["pid"]
    [warden] = children(daemon, "queued.system.warden")
    os.kill(warden, signal.SIGKILL)
    app.until(lambda: set(children(daemon, "queued.system.warden")) - {warden})
    client.wait(client.enqueue("work"), 30)
    daemon.kill()
    app.until(lambda: is_dead(worker))


@pytest.mark.parametrize("victim", ["worker", "daemon", "grace"])
def test_at_most_once_jobs_fail_after_any_interruption(app, client, victim):
    daemon = app.run("work", 'other_work\nrecover = "fail"', daemon='shutdown_grace = "10ms"')
    ids = [client.enqueue("work", GATED, max_attempts=1), client.enqueue("other_work", GATED)]
    app.wait_for_trace("start", count=2)
    if victim == "worker":
        for entry in app.trace("start"):
            os.kill(entry["pid"], signal.SIGKILL)
    else:
        daemon.kill() if victim == "daemon" else daemon.stop()
        app.start()
    assert [client.wait(job_id, 30).state for job_id in ids] == ["failed", "failed"]
    assert len(app.trace("start")) == 2


def two_hosts(app, *names):
    for host in "ab":
        daemon = f'state_dir = "{host}"\nstale_after = "2s"\npoll_interval = "100ms"'
        app.configure(*names, daemon=daemon, file=f"{host}.toml")


def test_a_live_job_is_left_alone_however_it_spends_its_time(app, client):
    two_hosts(app, "work", "async_work")
    app.start("--config", "a.toml")
    app.start("--config", "b.toml")
    ids = [
        client.enqueue("work", {"seconds": 5}),
        client.enqueue("work", {"code": "hold_gil(5)"}),
        client.enqueue("async_work", {"code": "time.sleep(5)"}),
    ]
    assert [client.wait(job_id, 30).attempts for job_id in ids] == [1, 1, 1]
    assert len(app.trace("start")) == 3


def test_a_frozen_daemons_job_is_dead_before_another_host_takes_it(app, client):
    two_hosts(app, "work")
    frozen = app.start("--config", "a.toml")
    code = "while job.attempt == 1: trace('alive', job); time.sleep(0.01)"
    job_id = client.enqueue("work", {"code": code})
    app.wait_for_trace("alive")
    other = app.start("--config", "b.toml")
    frozen.signal(signal.SIGSTOP)
    assert "silent" in other.wait_for("job.recovered", job_id=job_id)["cause"]
    client.wait(job_id, 30)
    frozen.signal(signal.SIGCONT)
    frozen.wait_for("daemon.lease_lost")
    assert app.trace("alive")[-1]["at"] < app.trace("start", attempt=2)[0]["at"]
    other.stop()
    assert client.wait(client.enqueue("work"), 30).state == "completed"
    assert [a.outcome for a in client.get(job_id).history] == ["abandoned", "completed"]


def test_an_outcome_from_a_daemon_that_lost_the_job_is_refused(app, client):
    two_hosts(app, "work")
    frozen = app.start("--config", "a.toml")
    code = "if job.attempt > 1: pass_gate('second')\nresult = job.attempt"
    job_id = client.enqueue("work", {**GATED, "code": code})
    app.wait_for_trace("start")
    frozen.signal(signal.SIGSTOP)
    app.open_gate()
    app.start("--config", "b.toml")
    app.wait_for_trace("start", attempt=2)
    frozen.signal(signal.SIGCONT)
    frozen.wait_for("job.outcome_refused", job_id=job_id)
    app.open_gate("second")
    assert client.wait(job_id, 30).result == 2


def test_a_recovery_that_fails_does_not_stop_the_pass(app, client, sql):
    first = app.run("work")
    client.enqueue("work", GATED)
    app.wait_for_trace("start")
    first.kill()
    sql("alter table queued.daemon add constraint immortal check (condemned is null)")
    second = app.start()
    second.wait_for("chore.failed", chore="recovery")
    assert client.wait(client.enqueue("work"), 30).state == "completed"
    sql("alter table queued.daemon drop constraint immortal")
    second.wait_for("job.recovered")


@pytest.mark.parametrize(("loads", "outcome"), [(False, "interrupted"), (True, "abandoned")])
def test_a_job_whose_daemon_dies_while_its_worker_loads_is_not_charged(
    app, client, sql, loads, outcome
):
    app.write("slow.py", "from handlers import *\nif os.path.exists('slow'): pass_gate('loaded')")
    toml = '[handlers.work]\ncall = "slow:work"\nmax_running = 9'
    daemon = app.run(toml=toml, daemon="max_jobs_per_worker = 1")
    app.open_gate("slow")
    client.wait(client.enqueue("work"), 30)
    job_id = client.enqueue("work", GATED)
    started = "select %s = any(started) from queued.claimed"
    app.until(lambda: sql(started, job_id) == [(False,)], "word that it has not started")
    if loads:
        app.open_gate("loaded")
        app.until(lambda: sql(started, job_id) == [(True,)], "word that it has")
    daemon.kill()
    app.open_gate("loaded")
    app.open_gate()
    app.start()
    job = client.wait(job_id, 30)
    assert [attempt.outcome for attempt in job.history] == [outcome, "completed"]
    assert job.attempts == 1 + loads


def test_a_daemon_outlives_its_state_dir_and_makes_it_again(app, client):
    daemon = app.run("work")
    state = app.folder / "state"
    code = "while True: job.check_cancelled(); time.sleep(0.01)"
    to_cancel = client.enqueue("work", {"code": code})
    app.wait_for_trace("start")

    def block():  # the daemon may make the folder again between the two steps
        state.rename(tempfile.mkdtemp(dir=app.folder))
        with suppress(FileExistsError, IsADirectoryError):
            return state.write_text("in the way")

    app.until(block)
    assert "Not a directory" in daemon.wait_for("state_dir.unusable")["error"]
    assert client.wait(client.enqueue("work"), 30).state == "completed"
    client.cancel(to_cancel)
    remade = len(daemon.events("state_dir.remade"))
    state.unlink()
    daemon.wait_for("state_dir.remade", remade + 1)
    assert client.wait(to_cancel, 30).state == "cancelled"
    assert app.cli("reload").returncode == 0

    held = client.enqueue("work", GATED)
    app.wait_for_trace("start", id=held)
    daemon.kill()
    assert "died" in app.start().wait_for("job.recovered", job_id=held)["cause"]


def test_a_daemon_whose_connection_keeps_being_closed_still_recovers_others(app, client, sql):
    first = app.run("work", daemon='stale_after = "4s"')
    client.enqueue("work", GATED)
    app.wait_for_trace("start")
    second = app.run("work", daemon='stale_after = "4s"\nstate_dir = "other"')
    first.kill()

    def recovered_between_cuts():
        sql(
            "select pg_terminate_backend(pid) from pg_stat_activity"
            " where datname = current_database() and query ~ '^with .* set heartbeat_at'"
            " and backend_start < now() - interval '2s'"
        )
        # A cut can lose the recovery's reply, and with it the line in the log.
        return app.trace("start", attempt=2)

    app.until(recovered_between_cuts)
    assert second.events("database.restored")
