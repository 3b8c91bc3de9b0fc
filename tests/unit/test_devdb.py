import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from queued.devdb import PrivatePostgres
from queued.errors import QueuedError
from tests.support.processes import is_dead
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Too deep for a socket, oddly named, and closed to other users."""
    parent = tmp_path_factory.mktemp("devdb")
    parent.chmod(0o700)
    return parent / ("it's, deep " * 12) / ".queued"


def ask(server, query):
    with psycopg.connect(server.dsn) as connection:
        return connection.execute(query).fetchone()[0]


def test_the_database_is_private_durable_and_ignored_by_git(folder):
    with PrivatePostgres(folder) as server:
        assert ask(server, "select current_database()") == "queued"
        assert ask(server, "show server_encoding") == "UTF8"
        assert ask(server, "show listen_addresses") == ""
        assert ask(server, "show fsync") == "on"
    assert server.pid is None
    assert folder.stat().st_mode & 0o077 == 0
    assert (folder / ".gitignore").read_text() == "*\n"


def test_rows_outlive_a_crash(folder):
    with PrivatePostgres(folder, {"work_mem": "7MB"}) as server:
        with psycopg.connect(server.dsn) as connection:
            connection.execute("create table kept as select 42 as answer")
        server.stop("immediate")
        server.start()
        os.kill(server.pid, signal.SIGKILL)
        server.stop()
        server.start()
        assert ask(server, "select answer from kept") == 42
        assert ask(server, "show work_mem") == "7MB"


def test_a_second_start_is_refused_and_disturbs_nothing(folder):
    with PrivatePostgres(folder) as server:
        with pytest.raises(QueuedError, match="already in use"):
            PrivatePostgres(folder).start()
        assert ask(server, "select 1") == 1


def test_the_server_outlives_the_thread_that_started_it(folder):
    server = PrivatePostgres(folder)
    with ThreadPoolExecutor() as pool:
        pool.submit(server.start).result()
    try:
        assert ask(server, "select 1") == 1
    finally:
        server.stop()


def test_the_server_ignores_ctrl_c_and_ends_with_its_parent(folder):
    code = """if True:
        import os, pathlib, select, signal, sys
        from queued.devdb import PrivatePostgres
        signal.signal(signal.SIGINT, lambda *_: os.write(1, b"interrupted\\n"))
        with PrivatePostgres(pathlib.Path(sys.argv[1])) as server:
            print(server.pid, flush=True)
            # A signal that came just before one long read would not be handled until its end.
            while not select.select([sys.stdin], [], [], 0.05)[0]:
                pass
    """
    with subprocess.Popen(
        [sys.executable, "-c", code, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as parent:
        postmaster = int(parent.stdout.readline())
        os.killpg(parent.pid, signal.SIGINT)
        assert parent.stdout.readline() == b"interrupted\n"
        assert ask(PrivatePostgres(folder), "select 1") == 1
        parent.kill()
    with PrivatePostgres(folder):
        eventually(lambda: is_dead(postmaster), "the first server's end")


def test_a_start_that_fails_says_why_and_frees_the_folder(folder):
    with pytest.raises(QueuedError, match=r"unrecognized configuration parameter.*nonsense"):
        PrivatePostgres(folder, {"nonsense": "on"}).start()
    with PrivatePostgres(folder) as server:
        assert server.pid


def test_the_programs_must_match_the_data(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/PG_VERSION").write_text("99\n")
    with pytest.raises(QueuedError, match="PostgreSQL 99"):
        PrivatePostgres(tmp_path).start()


def test_a_named_folder_of_programs_is_not_passed_over(tmp_path, monkeypatch):
    monkeypatch.setenv("QUEUED_POSTGRES_BIN", str(tmp_path))
    with pytest.raises(QueuedError, match=f"not in {tmp_path}"):
        PrivatePostgres(tmp_path / "db").start()
