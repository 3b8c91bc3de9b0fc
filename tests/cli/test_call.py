"""`queued call` and `queued replay`."""

import json
import re
from uuid import UUID

import psutil
import pytest

from tests.cli.shell import Shell
from tests.support import developing
from tests.support.waiting import eventually


@pytest.fixture
def offline(tmp_path):
    developing.write_project(tmp_path)
    return Shell(tmp_path, dsn=None)


def test_a_handler_runs_with_its_own_settings_and_no_database(offline):
    python = offline.folder / "python"
    python.write_text(f'#!/bin/sh\necho its own >&2\nexec {psutil.Process().exe()} "$@"\n')
    python.chmod(0o755)
    config = developing.CONFIG.replace("[daemon]", f'[daemon]\npython = "{python}"')
    (offline.folder / "queued.toml").write_text(config)
    done = offline.run("call describe [7] --json")
    assert json.loads(done.stdout)["result"] == {
        "payload": [7],
        "calls": ["setup", "middleware"],
        "flavour": "mint",
        "folder": "work",
        "job": [0, 1, {}, []],
    }
    for text in ("its own", "printed", "logged", "half 50%", "Would enqueue: follow-up"):
        assert text in done.stderr


def test_commands_failures_and_mistakes(offline):
    assert offline.ok("""call shout '"hi"'""") == '"HI"\n5\n'
    failed = offline.run("call send")
    assert failed.returncode == 1
    assert "in deliver" in failed.stderr and "Failed (retryable): ConnectionError" in failed.stderr
    assert "divide" in offline.fails("call divid", 2)
    offline.add_config('[handlers.gone]\ncall = "nowhere:gone"\n')
    assert "cannot load nowhere:gone" in offline.fails("call gone", 78)


def test_a_task_gets_converted_arguments_and_its_enqueues_are_only_shown(tmp_path):
    developing.write_project(tmp_path, developing.WITH_TASKS)
    shell = Shell(tmp_path, dsn=None)
    done = shell.run(f"""call remind '{{"order": "{UUID(int=7)}"}}'""")
    assert done.stdout == '"remind"\n', done.stderr
    assert "Would enqueue: invoice" in done.stderr and '"1.50"' in done.stderr
    refused = shell.run("""call remind '{"order": 7}'""")
    assert refused.returncode == 1 and "remind: order: " in refused.stderr
    assert "Traceback" not in refused.stderr


def test_the_debugger_has_the_terminal(offline):
    replies = [("(Pdb)", "p total * 111\n"), ("(Pdb)", "continue\n")]
    status, screen = offline.converse("""call pause '{"a": 6}'""", *replies)
    assert status == 0 and "777" in screen and "Completed" in screen

    replies = [("(Pdb)", "p divisor + 4320 + 1\n"), ("(Pdb)", "quit\n")]
    status, screen = offline.converse("""call divide '{"by": 0}' --pdb""", *replies)
    assert status == 1 and "4321" in screen and "ZeroDivisionError" in screen


def test_ctrl_c_ends_a_command(offline):
    status, screen = offline.converse("call linger", ("lingers", "\x03"))
    assert status == 1 and "Aborted" in screen and "Traceback" not in screen
    pid = int(re.search(r"pid (\d+)", screen)[1])
    eventually(lambda: not psutil.pid_exists(pid), "the command to end")


def test_a_replay_has_the_stored_job_and_changes_nothing(tmp_path, dsn, client):
    developing.write_project(tmp_path)
    shell = Shell(tmp_path, dsn)
    parent = client.enqueue("divide", {"by": 4})
    shell.ok("run --once", env={"STATE_DIRECTORY": str(tmp_path / "state")})
    unfinished = client.enqueue("divide")
    job_id = client.enqueue("describe", "x", after=[parent, unfinished], meta={"request": "r1"})
    before = client.jobs()
    done = shell.run(f"replay {job_id} --json")
    result = json.loads(done.stdout)["result"]
    assert result["payload"] == "x"
    assert result["job"] == [job_id, 1, {"request": "r1"}, [[parent, 3]]]
    assert f"lacks job {unfinished}" in done.stderr
    assert shell.ok(f"replay {parent}") == "3.0\n"
    assert client.jobs() == before
    assert "999" in shell.fails("replay 999", 1)
