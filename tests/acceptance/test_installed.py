"""queued as pip installs it, far from the checkout, doing real work."""

import json
import os
import subprocess
import sys
import sysconfig
from itertools import islice
from pathlib import Path

import pytest

from tests.support.app import Daemon

ROOT = Path(__file__).parents[2]
CHECKSUM = """
import hashlib

def checksum(payload):
    with open(payload["path"], "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
"""
pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def install(folder, source):
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "--quiet", "-c", ROOT / "constraints.txt", source)
    return folder / "bin/queued"


def real_files(count):
    found = (
        path
        for top in (sysconfig.get_path("stdlib"), sys.prefix, "/usr/share")
        for path in Path(top).rglob("*")
        # Bytecode may be rewritten while the test runs.
        if path.suffix != ".pyc" and path.is_file() and os.access(path, os.R_OK)
    )
    return [str(path) for path in islice(found, count)]


def test_ten_thousand_checksums_survive_a_sigkill_of_the_daemon(tmp_path, app, client, sql):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
    queued = install(tmp_path / "venv", *tmp_path.glob("*.whl"))
    helpers = Path(run(queued, "helpers", cwd=tmp_path).strip())
    assert helpers.is_relative_to(tmp_path)
    assert sorted(os.listdir(helpers)) == sorted(os.listdir(ROOT / "queued/helpers"))
    app.write("sums.py", CHECKSUM)
    app.configure(toml='[handlers.checksum]\ncall = "sums:checksum"')
    paths = real_files(10_000)
    assert len(paths) == 10_000
    lines = "".join(json.dumps({"path": path}) + "\n" for path in paths)
    run(queued, "enqueue", "checksum", "--from", "-", input=lines, cwd=app.folder)

    app.daemons.append(first := Daemon([queued, "run"], cwd=app.folder))
    app.until(lambda: sql("select from queued.outcome offset 1000 limit 1"))
    first.kill()
    assert sql("select from queued.jobs where state = 'running' limit 1")
    app.daemons.append(second := Daemon([queued, "run"], cwd=app.folder))
    second.wait_for("job.recovered")
    unfinished = "select from queued.jobs where finished_at is null limit 1"
    app.until(lambda: not sql(unfinished), timeout=300)

    sums = run("xargs", "-0", "sha256sum", "--zero", input="\0".join(paths)).split("\0")[:-1]
    jobs = client.jobs(limit=20_000)[::-1]
    assert [f"{job.result}  {job.payload['path']}" for job in jobs] == sums


def test_the_demo_runs_from_a_git_url(tmp_path):
    queued = install(tmp_path / "venv", f"git+file://{ROOT}")
    events = [
        json.loads(line)["event"]
        for line in run(queued, "dev", "--once", cwd=tmp_path).splitlines()
    ]
    assert {"job.completed", "job.retrying", "job.waiting", "job.failed"} <= set(events)
