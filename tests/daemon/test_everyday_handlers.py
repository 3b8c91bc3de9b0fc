"""Handlers as people write them: decorated, annotated, and beside files of any name."""

import shutil
from pathlib import Path

import pytest

from tests.support.waiting import PATIENCE_S

ONE_SLOT = "[queues.default]\nconcurrency = 1\n"
THREADS_AND_PROCESSES = "uses_threads_and_processes"


@pytest.fixture(autouse=True)
def everyday(app):
    shutil.copy(Path(__file__).parents[1] / "support/everyday.py", app.folder / "handlers.py")


@pytest.fixture
def run(client):
    return lambda name, payload=None: client.wait(client.enqueue(name, payload), PATIENCE_S)


def test_a_decorated_async_function_keeps_its_loop_and_leaves_no_work_behind(app, run):
    overruns = 'overruns\ntimeout = "200ms"\nmax_attempts = 1'
    names = ("decorated", "uses_connection", "returns_future", "abandons_branch", overruns)
    app.run(*names, "shielded", toml=ONE_SLOT)
    answers, pids = zip(*(run("decorated", number).result for number in range(3)), strict=True)
    assert (answers, len(set(pids))) == ((0, 1, 2), 1)
    assert run("shielded", 4).result == [4, pids[0]]
    assert run("returns_future", 7).result == 7
    assert run("abandons_branch", "branch").last_error == "ConnectionRefusedError: refused"
    assert (app.folder / "branch").exists()
    assert run("uses_connection", 3).result == [3, pids[0]]
    assert run("overruns", "tidied").history[0].outcome == "timeout"
    assert (app.folder / "tidied").exists()


def test_context_variables_annotations_task_groups_and_mistaken_delays(app, run):
    grouped = 'in_task_group\nretry_on = ["ConnectionError"]'
    names = ("sets_tenant", "sets_tenant_async", "annotated", "retries_after", grouped)
    daemon = app.run(*names, toml=ONE_SLOT)
    for name in ("sets_tenant", "sets_tenant_async") * 2:
        for job in (run(name, "ana"), run(name, "bo")):
            assert (job.state, job.result) == ("completed", None)
    job = run("annotated")
    assert job.result == job.id
    job = run("in_task_group")
    assert job.attempts == 3
    assert job.last_error.endswith("ConnectionRefusedError: refused")
    for delay in (30, "30", "Wed, 21 Oct 2026 07:28:00 GMT"):
        job = run("retries_after", delay)
        assert (job.attempts, job.message) == (3, "Too many requests")
        line = daemon.wait_for("job.output", job_id=job.id, level="warning")["line"]
        assert f"The delay {delay!r} was ignored" in line


def test_threads_and_subprocesses_work_on_uvloop(app, run):
    app.run(f'{THREADS_AND_PROCESSES}\nsetup = "handlers:use_uvloop"')
    job = run(THREADS_AND_PROCESSES)
    assert job.result == ["exec\n", 3, True], job.last_error


def test_files_named_like_standard_modules_do_not_replace_them(app, run):
    clashes = ("queue", "json", "selectors", "email", "socket")
    for name in clashes:
        app.write(f"{name}.py", "raise ImportError('the wrong module')")
    app.write("turtle.py", "from handlers import annotated")  # queued has no use for this name.
    app.run(THREADS_AND_PROCESSES, toml='[handlers.own]\ncall = "turtle:annotated"')
    assert run(THREADS_AND_PROCESSES).result == ["exec\n", 3, False]
    assert run("own").state == "completed"
    check = app.cli("check")
    assert check.returncode == 78
    assert [check.stderr.count(f"/{name}.py cannot be imported") for name in clashes] == [1] * 5
    assert "turtle.py" not in check.stderr


def test_check_names_what_retry_on_cannot_match(app):
    good = '"OSError", "IOError", "smtplib.SMTPException", "json.JSONDecodeError", "JobCancelled"'
    app.configure(f'annotated\nretry_on = [{good}, "ConectionError", "smtplib.Oops", "dict"]')
    check = app.cli("check")
    assert check.returncode == 78
    assert 'Did you mean "ConnectionError"?' in check.stderr
    assert check.stderr.count("no known exception") == 3
