"""What the application is loaded with, and what the daemon does when it does not load."""

import configparser
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

MODULES = Path(__file__).parents[1] / "support" / "starting"
UNITS = Path(__file__).parents[2] / "systemd"
ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
HANDLER = '[handlers.echo]\ncall = "needs_service:echo"\n'
LOADERS = {
    "worker": {"toml": HANDLER},
    "template": {"toml": HANDLER + "preload = true"},
    "discovery": {"daemon": 'tasks = ["needs_service"]'},
}


def is_restarted(status):
    """Whether the daemon's units start it again after this exit status, however often."""
    verdicts = []
    for name in ("queued.service", "queued@.service"):
        unit = configparser.ConfigParser(interpolation=None, strict=False)
        unit.read(UNITS / name)
        assert unit["Service"]["Restart"] == "on-failure"
        assert unit["Unit"]["StartLimitIntervalSec"] == "0"
        verdicts.append(
            str(status) not in ["0", *unit["Service"]["RestartPreventExitStatus"].split()]
        )
    return all(verdicts)


@pytest.mark.parametrize("loader", LOADERS)
def test_the_service_is_restarted_if_a_process_is_killed_while_it_loads(app, loader):
    shutil.copy(MODULES / "needs_service.py", app.folder)
    app.configure(**LOADERS[loader])
    daemon = app.start(ready=False)
    importing = app.folder / "importing"
    app.until(lambda: importing.exists() and importing.read_text())
    os.kill(int(importing.read_text()), signal.SIGKILL)
    assert is_restarted(daemon.wait())
    assert "SIGKILL" in daemon.story()


def test_an_import_that_fails_for_a_while_fails_only_that_start(app, client):
    shutil.copy(MODULES / "needs_service.py", app.folder)
    app.configure(toml=HANDLER)
    app.open_gate("imports")
    job_id = client.enqueue("echo")
    daemon = app.start("--once", ready=False, env={"JOURNAL_STREAM": "0:0"})
    assert is_restarted(daemon.wait())
    assert "database is not up" in daemon.wait_for("daemon.failed")["error"]
    app.open_gate("service")
    assert app.start("--once").wait() == 0
    assert (client.get(job_id).state, client.get(job_id).attempts) == ("completed", 1)


def test_a_mistake_that_shows_once_the_tasks_are_known_is_a_bad_config(app):
    shutil.copy(MODULES / "needs_service.py", app.folder)
    app.configure(**LOADERS["discovery"], toml='[schedules.s]\nhandler = "pnig"\nevery = "1h"')
    app.open_gate("imports")
    app.open_gate("service")
    refusal = app.cli("run")
    assert refusal.returncode == 78 and "pnig" in refusal.stderr


def test_a_malformed_dsn_in_the_environment_is_a_bad_config(app):
    app.configure("echo")
    assert app.cli("run", env={"QUEUED_DSN": "dbname='unclosed"}).returncode == 78


def test_every_command_gives_imports_the_environment_that_run_does(app):
    shutil.copy(MODULES / "reads_environment.py", app.folder)
    app.configure(daemon='tasks = ["reads_environment"]')
    env = {"QUEUED_DSN": f"{app.dsn} password=hunter22"}
    seen = []
    for command in (["run", "--once"], ["check"], ["doctor"]):
        result = app.cli(*command, env=env)
        assert result.returncode != 78, result.stdout + result.stderr
        seen.append((app.folder / "seen.jsonl").read_text())
        (app.folder / "seen.jsonl").unlink()
    [variables] = set("".join(seen).splitlines())
    assert json.loads(variables)["QUEUED_SCHEMA"] == "queued" and "hunter22" not in variables


def test_a_clash_with_a_standard_module_is_named(app):
    names = ("token", "site", "time", "gc", "pwd")  # from files, frozen and built in
    for name in names:
        shutil.copy(app.folder / "handlers.py", app.folder / f"{name}.py")
    app.configure(toml='[handlers.send]\ncall = "token:echo"')
    for command in (["check"], ["run"], ["call", "send"]):
        said = app.cli(*command).stderr
        assert [name for name in names if f"/{name}.py cannot be imported" not in said] == []


def test_a_clash_is_named_for_a_module_of_tasks(app):
    for name in ("token", "invoices"):
        app.write(f"{name}.py", "import queued\n\n@queued.task\ndef send(): ...\n")
    (app.folder / "queued.toml").write_text('daemon.tasks = ["token", "invoices"]')
    assert "/token.py cannot be imported" in app.cli("call", "token.send").stderr


def test_text_that_an_ascii_locale_lacks_arrives_as_utf_8(app, client):
    app.write("dirección.env", "STREET=Alcalá")
    (app.folder / "año").mkdir()
    shutil.copy(MODULES / "surroundings.py", app.folder / "año")
    (app.folder / "pitón").symlink_to(sys.executable)
    app.configure(
        defaults='directory = "año"\nenv_file = "dirección.env"\nenv.CITY = "Málaga"',
        toml="""
            [handlers.program]
            command = ["./pitón", "surroundings.py", "señal"]
            [handlers.function]
            call = "surroundings:report"
        """,
    )
    ids = [client.enqueue(name, tenant="Ñandú") for name in ("program", "function")]
    assert app.start("--once", env=ASCII).wait() == 0
    both = {"city": "Málaga", "street": "Alcalá", "folder": "año"}
    results = [client.get(job_id).result for job_id in ids]
    assert results == [both | {"argument": "señal", "tenant": "Ñandú"}, both]
