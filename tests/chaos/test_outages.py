"""A PostgreSQL that stops, crashes, runs out of disk, fails over, or sits behind PgBouncer."""

import os
import shutil
import socket
import subprocess
import time

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import queued
from queued.devdb import PrivatePostgres
from tests.support import talkers
from tests.support.app import App
from tests.support.database import install_schema
from tests.support.waiting import eventually


@pytest.fixture
def server(tmp_path):
    """A PostgreSQL that the test may stop."""
    with PrivatePostgres(tmp_path / "postgres", {"fsync": "off"}) as server:
        install_schema(server.dsn)
        yield server


@pytest.fixture
def dsn(server):
    """Leads `app` and `client` to it."""
    return server.dsn


def ask(server, statement):
    with psycopg.connect(server.dsn, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchone()[0] if cursor.description else None


def test_a_daemon_waits_for_the_database_and_hears_wake_ups_after_each_restart(server, app, client):
    server.stop()
    slow_polls = '[queues.default]\npoll_interval = "1h"'
    daemon = app.run("work", daemon='poll_interval = "1h"', toml=slow_polls)
    assert "Cannot connect" in daemon.wait_for("database.lost")["error"]
    with pytest.raises(queued.DatabaseUnavailable):
        client.enqueue("work")
    for restarts, mode in enumerate(["fast", "immediate", "fast"], 1):
        server.start()
        assert client.wait(client.enqueue("work"), 30).state == "completed"
        daemon.wait_for("database.restored", restarts)
        assert client.wait(client.enqueue("work"), 30).state == "completed"
        server.stop(mode)
    assert daemon.stop() == 0


def test_an_outcome_outlasts_a_long_outage_and_daemons_do_not_recover_each_other(
    server, app, client
):
    daemons = [app.run("work", daemon=f'stale_after = "3s"\nstate_dir = "{host}"') for host in "ab"]
    job_id = client.enqueue("work", {"gate": "gate", "code": "result = 7"})
    app.wait_for_trace("start")
    server.stop("immediate")
    app.open_gate()
    app.wait_for_trace("end")
    for daemon in daemons:
        daemon.wait_for("daemon.lease_lost")
    time.sleep(1)  # and so past stale_after
    server.start()
    job = client.wait(job_id, 30)
    assert (job.result, job.attempts, len(app.trace("start"))) == (7, 1, 1)
    assert not any(daemon.events("job.recovered") for daemon in daemons)


def test_a_full_disk_confirms_nothing_and_loses_nothing(server, app, client):
    """Each table in turn gets /dev/full for its file, so PostgreSQL meets a real ENOSPC."""

    def restart_with(full):
        server.stop()
        for table, path in files.items():
            if table == full:
                path.unlink()
                path.symlink_to("/dev/full")
            elif path.is_symlink():
                path.unlink()
                path.touch()
                path.chmod(0o666)
        server.start()

    files = {
        table: server.data_dir / ask(server, f"select pg_relation_filepath('queued.{table}')")
        for table in ("job", "outcome")
    }
    restart_with(full="job")
    with pytest.raises(queued.DatabaseUnavailable, match="No space left on device"):
        client.enqueue("work")
    restart_with(full="outcome")
    job_id = client.enqueue("work")
    daemon = app.run("work")
    assert "No space left on device" in daemon.wait_for("database.error")["error"]
    assert not daemon.events("job.completed")
    restart_with(full=None)
    assert client.wait(job_id, 30).state == "completed"
    assert len(client.jobs()) == len(app.trace("start")) == 1


def standby_of(primary, folder):
    """A streaming standby, made from a copy of the stopped primary."""
    standby = PrivatePostgres(folder, primary.settings)
    primary.stop()
    folder.mkdir(0o700)
    subprocess.run(["cp", "-a", primary.data_dir, folder], check=True)
    (standby.data_dir / "standby.signal").touch()
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    # Under root, the servers' user cannot reach each other's sockets by their paths.
    primary.settings |= {"listen_addresses": "127.0.0.1", "port": str(port)}
    standby.settings["primary_conninfo"] = f"host=127.0.0.1 port={port} user=postgres"
    primary.start()
    return standby


def both(*servers):
    places = [conninfo_to_dict(server.dsn) for server in servers]
    lists = {key: ",".join(place[key] for place in places) for key in ("host", "port")}
    return make_conninfo(servers[0].dsn, **lists)


def test_work_goes_on_after_a_failover_to_a_synchronous_standby(server, tmp_path):
    server.settings["synchronous_standby_names"] = "*"
    with (
        standby_of(server, tmp_path / "standby") as standby,
        App(tmp_path / "app", both(server, standby)) as app,
        queued.Client(app.dsn) as client,
    ):
        app.run("work", toml="[queues.default]\nconcurrency = 1")
        ids = client.enqueue_many("work", [{"gate": "gate"}] * 5, max_attempts=1)
        app.wait_for_trace("start")
        server.stop("immediate")
        (server.data_dir / "standby.signal").touch()
        server.start()  # first in the DSN still, but read-only now
        with pytest.raises(queued.DatabaseUnavailable):
            client.enqueue("work")
        standby.stop()
        del standby.settings["synchronous_standby_names"]
        standby.start()
        assert ask(standby, "select pg_promote()")
        ids.append(client.enqueue("work"))
        app.open_gate()
        assert [client.wait(job_id, 30).state for job_id in ids] == ["completed"] * 6
        assert [start["id"] for start in app.trace("start")] == ids


def test_a_job_whose_outcome_an_asynchronous_standby_missed_is_not_stranded(server, tmp_path):
    with (
        standby_of(server, tmp_path / "standby") as standby,
        App(tmp_path / "app", both(server, standby)) as app,
        queued.Client(app.dsn) as client,
    ):
        app.run("work", daemon='poll_interval = "1h"')
        job_id = client.enqueue("work", {"gate": "gate"})
        eventually(lambda: ask(standby, "select count(*) from queued.claimed"))
        standby.stop()
        app.open_gate()
        client.wait(job_id, 30)
        server.stop()
        standby.start()
        assert ask(standby, "select pg_promote()")
        assert client.wait(job_id, 30).state == "completed"


@pytest.fixture
def pooled_dsn(server, tmp_path):
    """Through PgBouncer in transaction mode, with a pool of two, to an empty database."""
    with socket.create_server(("127.0.0.1", 0)) as first, socket.socket() as second:
        second.bind(("127.0.0.1", 0))
        server_port, port = first.getsockname()[1], second.getsockname()[1]
    ask(server, "create database pooled")
    server.stop()
    server.settings |= {"listen_addresses": "127.0.0.1", "port": str(server_port)}
    server.start()
    config = tmp_path / "pgbouncer.ini"
    config.write_text(
        f"[databases]\npooled = host=127.0.0.1 port={server_port} user=postgres\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = any\npool_mode = transaction\ndefault_pool_size = 2\n"
    )
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    user = ["--user", "nobody"] if os.geteuid() == 0 else []
    dsn = f"host=127.0.0.1 port={port} dbname=pooled user=postgres"

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, "--quiet", *user, config]) as pgbouncer:
        try:
            eventually(listens, "PgBouncer")
            yield dsn
        finally:
            pgbouncer.kill()


def test_every_job_runs_once_behind_pgbouncer_and_doctor_misses_the_wake_ups(pooled_dsn, tmp_path):
    install_schema(pooled_dsn)
    with App(tmp_path / "app", pooled_dsn) as app, queued.Client(pooled_dsn) as client:
        daemons = [app.run("work", daemon=f'state_dir = "{host}"') for host in "ab"]
        ids = [client.enqueue("work", serial_key="line") for _ in range(10)]
        ids += client.enqueue_many("work", [{}] * 500)
        last = client.enqueue("work", after=ids)
        assert client.wait(last, 60).state == "completed"
        assert sorted(start["id"] for start in app.trace("start")) == [*ids, last]
        assert "Wake-ups are not arriving" in " ".join(app.cli("doctor").stdout.split())
        assert not any(daemon.events("database.error") for daemon in daemons)


def test_output_from_an_outage_is_stored_with_the_outcome(server, app, client):
    shutil.copy(talkers.__file__, app.folder / "handlers.py")
    daemon = app.run("gated")
    job_id = client.enqueue("gated")
    daemon.wait_for("job.output")
    server.stop()
    app.open_gate()
    daemon.wait_for("job.output", line="after")
    server.start()
    daemon.wait_for("job.completed")
    assert app.cli("logs", job_id).stdout == "--- Attempt 1 ---\nbefore \\x1b[2J\nafter\n"
