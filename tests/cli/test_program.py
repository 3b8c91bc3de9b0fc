import json
import subprocess
import sys

import pytest

from queued.cli import COMMANDS

SCHEDULE = """
[schedules.nightly]
handler = "ok"
cron = "30 2 * * *"
timezone = "Europe/Madrid"
"""


def test_help_lists_every_command_and_loads_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "queued", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert all(f"  {name} " in result.stdout for name in COMMANDS)
    loaded = {line.split()[-1] for line in result.stderr.splitlines()}
    assert "click" in loaded and not loaded & {"psycopg", "pydantic", "rich", "structlog"}


def test_config_goes_before_or_after_the_command(shell):
    (shell.folder / "queued.toml").rename(shell.folder / "other.toml")
    assert "3 handlers" in shell.ok("--config other.toml check")
    assert "3 handlers" in shell.ok("check --config other.toml")
    assert "missing.toml" in shell.fails("jobs --config missing.toml", 78)


def test_foreseeable_errors_are_a_sentence_and_an_exit_status(shell):
    nowhere = {"QUEUED_DSN": f"host={shell.folder} password=hunter22"}
    unreachable = shell.fails("status", 1, env=nowhere)
    assert "Cannot connect" in unreachable and "hunter22" not in unreachable
    assert "queued migrate" in shell.fails("jobs", 1, env={"QUEUED_SCHEMA": "absent"})
    assert 'did you mean "status"' in shell.run("stauts").stderr
    (shell.folder / "tasks.py").write_text("import not_installed\n")
    broken = shell.run("check")
    assert broken.returncode == 78 and "not_installed" in broken.stderr


def test_under_systemd_a_fatal_error_is_also_logged(shell):
    shell.add_config("[handlers.typo]\ncal = 'tasks:ok'\n")
    result = shell.run("run", env={"JOURNAL_STREAM": "0:0"})
    line = json.loads(result.stdout)
    assert result.returncode == 78 and line["level"] == "error" and "cal" in line["error"]


def test_a_closed_pipe_is_quiet(shell):
    shell.client.enqueue_many("ok", [{}] * 3000)
    with shell.popen("jobs --limit 5000") as listing:
        listing.stdout.close()
        assert listing.stderr.read() == ""


@pytest.mark.parametrize("by_script", [False, True])
def test_migrate_makes_a_working_schema_once(shell, by_script):
    env = {"QUEUED_SCHEMA": "second"}
    if by_script:
        shell.sql(shell.ok("migrate --sql", env=env))
    else:
        assert "is now at version" in shell.ok("migrate", env=env)
    assert "up to date" in shell.ok("migrate", env=env)
    shell.ok("enqueue ok", env=env)
    assert shell.sql("select name from second.jobs") == [("ok",)]


def test_reload_takes_new_code_and_refuses_broken_code(shell):
    assert "No daemon" in shell.fails("reload", 1)
    code = shell.folder / "tasks.py"
    with shell.started("run"):
        code.write_text(code.read_text().replace("return payload", "return 'new code'"))
        assert "3 handlers" in shell.ok("reload")
        assert shell.json("enqueue ok --wait")["result"] == "new code"
        code.write_text("def broken(")
        refused = shell.run("reload")
    assert refused.returncode == 78 and "SyntaxError" in refused.stderr


def test_schedules_needs_no_database_and_runs_once_when_clocks_go_back(shell):
    shell.add_config(SCHEDULE)
    nowhere = {"QUEUED_DSN": f"host={shell.folder}"}
    [nightly] = shell.json("schedules --from 2030-10-26T12:00Z --count 2", env=nowhere)
    assert nightly["name"] == "nightly"
    assert nightly["next_runs"] == ["2030-10-27T02:30:00+02:00", "2030-10-28T02:30:00+01:00"]
    assert "at 02:30" in shell.ok("schedules")
