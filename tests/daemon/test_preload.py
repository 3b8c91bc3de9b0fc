"""With `preload`, workers are forked from one import, and behave like any others."""

import os
import shutil
import signal
import socket

import pytest

from tests import support
from tests.support.processes import is_dead, workers

HANDLERS = """
    [handlers.describe]
    call = "preloaded:describe"
    [handlers.abandon_child]
    call = "preloaded:abandon_child"
    max_attempts = 1
"""
LIMITED = '[handlers.allocate]\ncall = "preloaded:allocate"\nmemory_limit = "64M"\nmax_attempts = 1'


@pytest.fixture(autouse=True)
def _application(app):
    shutil.copy(f"{support.__path__[0]}/preloaded.py", app.folder)


def test_workers_share_an_import_and_nothing_else(app, client):
    daemon = app.run(toml=HANDLERS, defaults="preload = true")
    ids = client.enqueue_many("describe", [{"gate": "gate"}] * 3)
    app.wait_for_trace("start", 3)
    app.open_gate()
    results = [client.wait(job_id, 30).result for job_id in ids]
    [template] = {result["template"] for result in results}
    assert len({template, *(entry["pid"] for entry in app.trace("start"))}) == 4
    assert {result["parent"] for result in results} == {daemon.pid}
    assert len({result["random"] for result in results}) == 3
    assert len({result["generated"] for result in results}) == 3
    assert [result["read"] for result in results] == ["An"] * 3
    for job_id in ids:
        for stream in ("stdout", "stderr"):
            daemon.wait_for("job.output", stream=stream, line=f"logged {job_id}")
        assert daemon.events("job.output", job_id=job_id, stream="stderr")
    assert daemon.wait_for("template.threads_lost")["threads"] == ["refresher"]

    assert "exited with status 7" in client.wait(client.enqueue("abandon_child"), 30).last_error
    assert is_dead(app.trace("child")[0]["child"])

    assert app.cli("reload").returncode == 0
    app.until(lambda: is_dead(template))
    assert client.wait(client.enqueue("describe"), 30).result["template"] != template
    assert not daemon.events("template.lost")
    remaining = workers(daemon)
    daemon.kill()
    app.until(lambda: all(map(is_dead, remaining)))


def test_jobs_outlive_their_template_and_a_new_one_takes_its_requests(app, client):
    daemon = app.run(toml=HANDLERS, defaults="preload = true")
    template = client.wait(client.enqueue("describe"), 30).result["template"]
    running = client.enqueue("describe", {"gate": "gate"}, max_attempts=1)
    app.wait_for_trace("start", id=running)
    os.kill(template, signal.SIGSTOP)
    descriptors = len(os.listdir(f"/proc/{daemon.pid}/fd"))
    waiting = client.enqueue("describe", max_attempts=1)
    app.until(lambda: len(os.listdir(f"/proc/{daemon.pid}/fd")) >= descriptors + 5, "a request")
    os.kill(template, signal.SIGKILL)
    assert client.wait(waiting, 30).result["template"] != template
    daemon.wait_for("template.lost", pid=template)
    app.open_gate()
    assert client.wait(running, 30).result["template"] == template
    assert not daemon.events("handler.broken")


def test_the_imported_memory_does_not_count_against_a_limit(app, client):
    app.run(toml=LIMITED, defaults="preload = true")
    small = client.wait(client.enqueue("allocate", {"megabytes": 30, "seconds": 0.2}), 30)
    assert small.result == 30
    large = client.wait(client.enqueue("allocate", {"megabytes": 90, "seconds": 20}), 30)
    assert "memory" in large.message


def test_check_refuses_an_import_that_leaves_a_socket_open(app, tmp_path):
    app.configure(toml=HANDLERS, defaults="preload = true")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path := str(tmp_path / "cache"))
        server.listen()
        refused = app.cli("check", env={"CONNECT_TO": path})
    assert refused.returncode != 0
    assert f"a connection to {path!r}" in " ".join(refused.stderr.split())


def test_check_names_all_that_workers_would_share_wrongly(app):
    shutil.copy(f"{support.__path__[0]}/unforkable.py", app.folder)
    app.configure(toml='[handlers.square]\ncall = "unforkable:square"', defaults="preload = true")
    refused = app.cli("check")
    assert refused.returncode != 0
    kinds = ["a pipe", "a semaphore", "shared memory", "eventpoll", "cache.db", "warm_0"]
    for kind in [*kinds, "the temporary directory"]:
        assert kind in " ".join(refused.stderr.split())
