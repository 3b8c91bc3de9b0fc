"""Workers that are slow to load, cannot load, or find that the code has changed."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.app import Daemon
from tests.support.processes import is_dead, workers

SUPPORT = Path(__file__).parents[1] / "support"
HANDLER = '[handlers.run]\ncall = "versioned:run"\n'


def deploy(folder, version):
    folder.mkdir(exist_ok=True)
    code = (SUPPORT / "versioned.py").read_text().replace("VERSION = 1", f"VERSION = {version}")
    (folder / "versioned.py").write_text(code)


def importing(app, count=1):
    """Waits for so many workers to have been held in their import, and returns their pids."""
    app.until(lambda: len(list(app.folder.glob("importing-*"))) >= count, "an import")
    return sorted(int(path.name.partition("-")[2]) for path in app.folder.glob("importing-*"))


def occupy(app, client, count=1, gate="gate"):
    ids = client.enqueue_many("run", [{"gate": gate}] * count)
    for job_id in ids:
        app.wait_for_trace("start", id=job_id)
    return ids


@pytest.fixture
def daemon(app):
    deploy(app.folder, 1)
    return app.run(toml=f"[queues.default]\nconcurrency = 8\n{HANDLER}")


@pytest.mark.parametrize("flags", [[], ["--force"]])
def test_a_job_cancelled_while_its_worker_imports_never_starts(app, client, daemon, flags):
    occupy(app, client)
    app.open_gate("hold-imports")
    job_id = client.enqueue("run")
    importing(app)
    assert app.cli("cancel", job_id, *flags).returncode == 0
    app.open_gate("import-gate")
    assert client.wait(job_id, 30).state == "cancelled"
    assert client.wait(client.enqueue("run"), 30).state == "completed"
    assert not app.trace("start", id=job_id)


@pytest.mark.parametrize("how", ["edit", "symlink"])
def test_no_job_starts_on_old_code_after_one_has_started_on_new(app, client, how):
    deploy(app.folder / "1", 1)
    (app.folder / "current").symlink_to("1")
    daemon = app.run(toml=HANDLER, daemon='python_path = ["current"]')
    [old] = occupy(app, client)
    deploy(app.folder / ("1" if how == "edit" else "2"), 2)
    if how == "symlink":
        (app.folder / "next").symlink_to("2")
        (app.folder / "next").replace(app.folder / "current")
    [new] = occupy(app, client, gate="other")
    daemon.wait_for("handler.code_changed", handlers=["run"])
    app.open_gate()
    assert client.wait(old, 30).result == 1
    later = client.enqueue_many("run", [{}] * 20)
    assert {client.wait(job_id, 30).result for job_id in later} == {2}
    app.open_gate("other")
    assert client.wait(new, 30).result == 2


def test_a_slow_import_of_old_code_does_not_replace_newer_code(app, client, daemon):
    [warm] = workers(daemon)
    os.kill(warm, signal.SIGKILL)
    app.until(lambda: not workers(daemon) and not Path(f"/proc/{warm}").exists())
    app.open_gate("hold-imports")
    ids = [client.enqueue("run", {"gate": "gate"})]
    [slow] = importing(app)
    (app.folder / "hold-imports").unlink()
    deploy(app.folder, 2)
    ids.append(client.enqueue("run", {"gate": "gate"}))
    app.wait_for_trace("start", version=2)
    app.open_gate(f"import-gate-{slow}")
    app.wait_for_trace("start", 2)
    app.open_gate()
    assert [client.wait(job_id, 30).result for job_id in ids] == [2, 2]


def test_old_workers_serve_every_slot_until_a_reload_has_as_many_new_ones(app, client, daemon):
    ids = occupy(app, client, 8)
    old = set(workers(daemon))
    app.open_gate()
    for job_id in ids:
        client.wait(job_id, 30)
    app.open_gate("hold-imports")
    deploy(app.folder, 2)
    daemon.signal(signal.SIGHUP)
    app.open_gate(f"import-gate-{importing(app)[0]}")
    importing(app, 5)  # One new worker is ready, and four more are loading.
    ids = occupy(app, client, 8, gate="second")
    assert {app.trace("start", id=job_id)[0]["pid"] for job_id in ids} <= old
    assert not daemon.events("daemon.reloaded")
    app.open_gate("import-gate")
    daemon.wait_for("daemon.reloaded")
    assert len(set(workers(daemon)) - old) >= 8
    app.open_gate("second")
    assert {client.wait(job_id, 30).result for job_id in ids} == {1}
    assert client.wait(client.enqueue("run"), 30).result == 2


def test_a_stop_during_a_reload_is_a_clean_stop(app, daemon):
    app.open_gate("hold-imports")
    daemon.signal(signal.SIGHUP)
    importing(app)
    assert daemon.stop() == 0


def test_show_status_and_doctor_name_a_handler_whose_workers_crash_at_load(app, client, daemon):
    app.open_gate("crash-at-load")
    [warm] = workers(daemon)
    os.kill(warm, signal.SIGKILL)
    app.until(lambda: is_dead(warm))
    job_id = client.enqueue("run")
    daemon.wait_for("handler.broken", handler="run")
    for command in (["show", job_id], ["status"], ["doctor"]):
        app.until(lambda c=command: "ended while loading" in app.cli(*c).stdout, command[0])
    (app.folder / "crash-at-load").unlink()
    job = client.wait(job_id, 30)
    assert (job.state, job.attempts) == ("completed", 1)


def start_with_fault(app, fault, **env):
    command = [sys.executable, SUPPORT / "with_fault.py", fault, "run"]
    return Daemon(command, cwd=app.folder, env=os.environ | env)


def test_an_import_that_never_ends_fails_the_start(app):
    deploy(app.folder, 1)
    app.configure(toml=HANDLER)
    app.open_gate("hold-imports")
    app.daemons.append(daemon := start_with_fault(app, "short-load-timeout"))
    assert daemon.wait() == 1
    assert "it had not loaded after 1 s" in daemon.story()


def test_a_bug_in_dispatch_ends_the_daemon_and_the_next_one_runs_the_job(app, client):
    app.configure("echo")
    job_id = client.enqueue("echo")
    daemon = start_with_fault(app, "key-error", JOURNAL_STREAM="0:0")  # as under systemd
    try:
        assert daemon.wait() == 1
    finally:
        daemon.kill()
    # The traceback on stderr shares this pipe, so the event may begin in the middle of a line.
    failure = json.loads(re.findall(r'\{"timestamp".*', "".join(daemon.lines))[-1])
    assert (failure["event"], failure["level"]) == ("daemon.failed", "error")
    assert "KeyError: 'a bug in dispatch'" in failure["exception"]
    app.start()
    assert client.wait(job_id, 30).state == "completed"


def test_status_counts_prefetched_jobs_apart_from_running_ones(app, client):
    client.enqueue_many("work", [{"seconds": 0.005}] * 20_000)
    app.run("work", toml="[queues.default]\nconcurrency = 4")
    samples = []

    def has_seen_prefetching():
        [handler] = json.loads(app.cli("status", "--json").stdout)["handlers"]
        samples.append(handler["backlog"])
        return sum(sample["prefetched"] > 4 for sample in samples) >= 3

    app.until(has_seen_prefetching)
    assert max(sample["running"] for sample in samples) <= 4


def test_a_worker_whose_exit_has_not_been_handled_yet_gets_no_batch(app):
    app.configure("echo")
    command = [sys.executable, SUPPORT / "acquire_after_exit.py"]
    assert subprocess.check_output(command, cwd=app.folder, timeout=30) == b"WorkerPending\n"


def test_a_quick_job_that_writes_to_its_workers_pipe_is_charged_for_that(app, client):
    app.run("work\nmax_attempts = 2")
    client.wait(client.enqueue("work"), 30)  # From now on, its jobs are prefetched.
    job = client.wait(client.enqueue("work", {"code": "write_to_the_report_pipe()"}), 30)
    assert (job.state, job.attempts) == ("failed", 2)
    assert "wrote to its own descriptor" in job.history[0].error
