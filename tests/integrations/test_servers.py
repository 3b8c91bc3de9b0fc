"""A module-level client under gunicorn, gevent and forks."""

import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

import queued
from tests.support.waiting import PATIENCE_S

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "flags", ["--preload -k gevent", "-k gevent", "--preload -k sync", "--preload --threads 8"]
)
def test_every_request_is_answered(flags, dsn, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        arguments = [*flags.split(), "-b", f"fd://{listener.fileno()}"]
        server = subprocess.Popen(
            [sys.executable, "-m", "gunicorn", *arguments, "tests.support.served:application"],
            cwd=ROOT,
            env=os.environ | {"QUEUED_DSN": dsn, "HOME": str(tmp_path), "XDG_RUNTIME_DIR": ""},
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    try:
        with (
            httpx.Client(base_url=url, timeout=PATIENCE_S, trust_env=False) as http,
            ThreadPoolExecutor(30) as threads,
        ):
            for path in ("/client", "/task"):
                assert len({int(each.text) for each in threads.map(http.get, [path] * 30)}) == 30
            assert http.get("/contend").status_code == 200
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def test_gevent_may_patch_after_the_first_enqueue(dsn):
    printed = subprocess.check_output(
        [sys.executable, "-m", "tests.support.served"],
        cwd=ROOT,
        env=os.environ | {"QUEUED_DSN": dsn},
        timeout=PATIENCE_S,
    )
    assert int(printed) == 60


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_child_never_gets_a_connection_that_was_in_use_at_the_fork(dsn):
    with queued.Client(dsn, max_connections=1) as client:
        with ExitStack() as held:
            backend = held.enter_context(client.session.connection()).pgconn.backend_pid
            if (child := os.fork()) == 0:
                try:
                    signal.alarm(PATIENCE_S)
                    client.enqueue("child")
                    held.close()
                    with client.session.connection() as own:
                        os._exit(own.pgconn.backend_pid == backend)
                finally:
                    os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        assert [job.name for job in client.jobs()] == ["child"]
