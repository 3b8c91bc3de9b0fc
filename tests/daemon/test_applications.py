"""Real applications: their own interpreters, settings, output and deploys."""

import signal
import subprocess
import sys

import pytest
from psycopg.conninfo import make_conninfo

from tests.support.processes import workers

VERSIONED = """
import handlers
def run(payload, job):
    handlers.work(payload, job)
    return {}
"""
HANDLER = '[handlers.versioned]\ncall = "versioned:run"\n'


def test_handlers_run_in_another_environment_that_lacks_queued(app, client):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", app.folder / "venv"], check=True)
    app.run("work", "echo", daemon='python = "venv/bin/python"')
    code = (
        "import importlib.util, sys\n"
        "found = [importlib.util.find_spec(name) for name in ('psycopg', 'wire')]\n"
        "result = [sys.prefix, found, job.enqueue('echo', 7, after=[job.id])]"
    )
    prefix, found, child = client.wait(client.enqueue("work", {"code": code}), 30).result
    assert (prefix, found) == (str(app.folder / "venv"), [None, None])
    assert client.wait(child, 30).result == 7


def test_a_handlers_spawned_children_can_import_queued_too(app, client):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", app.folder / "venv"], check=True)
    app.run("work", daemon='python = "venv/bin/python"')
    code = (
        "import concurrent.futures, multiprocessing\n"
        "result = []\n"
        "for method in ('spawn', 'forkserver'):\n"
        "    context = multiprocessing.get_context(method)\n"
        "    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:\n"
        "        result.append(pool.submit(echo, method).result())"
    )
    assert client.wait(client.enqueue("work", {"code": code}), 30).result == ["spawn", "forkserver"]


def test_directory_env_env_file_and_setup_apply(app, client):
    app.write("sub/.env", "FROM_FILE=file\nBOTH=file\n")
    app.write("sub/local.py", "import os\ndef setup(): os.environ['SETUP'] += 'x'")
    settings = (
        'directory = "sub"\nenv_file = "sub/.env"\nenv = { BOTH = "own" }\nsetup = "local:setup"'
    )
    app.run(f"work\n{settings}", defaults='env = { SETUP = "" }')
    code = "result = [os.getcwd(), *map(os.getenv, ['FROM_FILE', 'BOTH', 'SETUP'])]"
    for _ in range(2):
        job = client.wait(client.enqueue("work", {"code": code}), 30)
        assert job.result == [str(app.folder / "sub"), "file", "own", "x"]


@pytest.mark.python311
def test_a_handler_reaches_the_queue_without_the_daemons_password(app, client):
    app.configure("work", "echo")
    secrets = {"QUEUED_DSN": make_conninfo(app.dsn, password="hunter2"), "PGPASSWORD": "hunter2"}
    daemon = app.start(env=secrets)
    code = "result = [queued.Client().enqueue('echo', 1), dict(os.environ)]"
    child, environment = client.wait(client.enqueue("work", {"code": code}), 30).result
    assert client.wait(child, 30).result == 1
    assert "hunter2" not in repr(environment) + "".join(daemon.lines)


def test_a_bad_enqueue_from_a_handler_raises_in_the_handler(app, client):
    app.run("work")
    job = client.wait(client.enqueue("work", {"code": "job.enqueue('x', after=[999])"}), 30)
    assert job.last_error == "InvalidValue: after names job 999, which does not exist."


def test_a_handlers_enqueue_many_does_not_take_a_dict_for_a_list_of_its_keys(app, client):
    app.run("work")
    job = client.wait(client.enqueue("work", {"code": "job.enqueue_many('x', {'to': 1})"}), 30)
    assert job.last_error.startswith("InvalidValue: payloads must be a list")
    assert client.jobs(name="x") == []


def test_output_carries_the_right_job_id(app, client):
    daemon = app.run("work", "async_work", toml="[queues.default]\nconcurrency = 20")
    talk = (
        "import logging\n"
        "async def talk():\n"
        " print('print', end=' '); await asyncio.sleep(0.01); print(job.id, end='')\n"
        " logging.getLogger('app').warning('log %s', job.id); job.log.info('own', id=job.id)\n"
        "awaited = talk()"
    )
    for job_id in client.enqueue_many("async_work", [{"code": talk}] * 20):
        daemon.wait_for("job.completed", job_id=job_id)
        said = {(e["level"], e["line"]) for e in daemon.events("job.output", job_id=job_id)}
        assert said == {
            ("info", f"print {job_id}"),
            ("warning", f"log {job_id}"),
            ("info", f"own id={job_id}"),
        }
    job_id = client.enqueue("work", {"code": "os.system('echo native >&2')"})
    daemon.wait_for("job.output", job_id=job_id, stream="stderr", line="native")


def test_handler_output_can_be_kept_out_of_the_log(app, client):
    daemon = app.run("work", toml="[log]\nhandler_output = false")
    client.enqueue("work", {"code": "print('a'); os.system('echo b')"})
    daemon.wait_for("job.completed")
    assert not daemon.events("job.output")


def test_every_handler_that_does_not_load_is_named_at_the_start(app, client):
    app.write("broken.py", "import missing_package")
    app.write("odd.py", "def many(a, b): ...\ndef lazy(payload): yield")
    calls = {"a": "broken:run", "b": "handlers:nothing", "c": "odd:many", "d": "odd:lazy"}
    toml = "".join(f'[handlers.{name}]\ncall = "{call}"\n' for name, call in calls.items())
    app.configure("echo", toml=toml + '[handlers.e]\ncommand = ["no-such-program"]')
    job_id = client.enqueue("a")
    for command, status in (("check", 78), ("run", 1)):
        result = app.cli(command)
        assert result.returncode == status
        for word in ("missing_package", "nothing", "(a, b)", "generator", "no-such-program"):
            assert word in result.stderr + result.stdout
        assert "Traceback" not in result.stderr
    assert client.get(job_id).attempts == 0


def test_a_reload_gives_new_jobs_new_code_while_old_ones_finish(app, client):
    app.write("versioned.py", VERSIONED.format(1))
    daemon = app.run(toml=HANDLER)
    old = client.enqueue("versioned", {"gate": "gate"})
    app.wait_for_trace("start")
    app.write("versioned.py", VERSIONED.format(2))
    app.configure('echo\nqueue = "new"', toml=HANDLER + "[queues.new]")
    assert app.cli("reload").returncode == 0
    assert client.wait(client.enqueue("versioned"), 30).result == 2
    assert client.wait(client.enqueue("echo"), 30).state == "completed"
    app.write("versioned.py", VERSIONED.format(3))
    daemon.signal(signal.SIGHUP)
    daemon.wait_for("daemon.reloaded", count=2)
    assert client.wait(client.enqueue("versioned"), 30).result == 3
    app.open_gate()
    job = client.wait(old, 30)
    assert (job.result, len(job.history)) == (1, 1)
    app.until(lambda: len(workers(daemon)) == 1)


def test_a_broken_deploy_keeps_the_old_code_and_spends_no_attempt(app, client):
    app.write("versioned.py", VERSIONED.format(1))
    daemon = app.run(toml=HANDLER)
    app.write("versioned.py", "def run(:")
    reload = app.cli("reload")
    assert reload.returncode != 0
    assert "SyntaxError" in reload.stderr
    ids = client.enqueue_many("versioned", [{"seconds": 0.05}] * 8)
    assert {(job.result, job.attempts) for job in map(client.wait, ids)} == {(1, 1)}

    last = client.enqueue("versioned", {"code": "if job.attempt == 1: os._exit(1)"})
    daemon.wait_for("job.recovered")
    daemon.wait_for("handler.broken", count=len(daemon.events("handler.broken")) + 1)
    app.write("versioned.py", VERSIONED.format(2))
    job = client.wait(last, 30)
    assert (job.result, job.attempts) == (2, 2)
    assert len(daemon.events("handler.broken")) < 8


def test_a_worker_that_dies_before_each_first_job_is_named_and_not_respawned_at_once(app, client):
    # While this file exists, the worker cannot import what it needs for its first async job.
    shadow = app.write("shadow", "")
    app.write(
        "plain.py",
        """
        import os, sys
        open('loads', 'a').write('x')
        if os.path.exists('shadow'):
            sys.modules['asyncio'] = None
        async def run(payload): ...
        """,
    )
    daemon = app.run(toml='[handlers.plain]\ncall = "plain:run"')
    job_id = client.enqueue("plain", max_attempts=1)
    error = daemon.wait_for("handler.broken", handler="plain")["error"]
    assert "import asyncio\nModuleNotFoundError" in error
    shadow.unlink()
    assert client.wait(job_id, 30).state == "completed"
    assert len((app.folder / "loads").read_text()) <= len(daemon.events("handler.broken")) + 1


def test_a_slow_import_that_leaves_a_dead_child_still_runs_its_jobs(app, client):
    # It outlasts the two seconds between the daemon's looks for untidy workers.
    app.write("slow.py", "import os, time\nos.system('true &')\ntime.sleep(2.2)\ndef run(): ...")
    app.run(toml='[handlers.slow]\ncall = "slow:run"')
    assert client.wait(client.enqueue("slow"), 30).state == "completed"


@pytest.mark.parametrize("dsn", ["host=db password=s3cret oops", "postgresql://u:s3cret@x@db/q"])
def test_check_finds_a_malformed_dsn_and_does_not_repeat_it(app, dsn):
    app.dsn = dsn
    app.configure("echo")
    result = app.cli("check")
    assert result.returncode == 78
    assert "DSN" in result.stderr
    assert "s3cret" not in result.stdout + result.stderr


def test_a_reload_follows_the_link_that_the_daemon_was_started_in(app, client):
    state_dir = f'state_dir = "{app.folder / "state"}"'
    for release in ("1", "2"):
        app.write(f"{release}/versioned.py", f"def run(payload): return {release}")
        app.configure(toml=HANDLER, daemon=state_dir, file=f"{release}/queued.toml")
    app.folder = current = app.folder / "current"
    current.symlink_to("1")
    app.start(env={"PWD": str(current)})
    current.unlink()
    current.symlink_to("2")
    assert app.cli("reload").returncode == 0
    assert client.wait(client.enqueue("versioned", {}), 30).result == 2
