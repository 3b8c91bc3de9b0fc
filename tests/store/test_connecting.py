"""Silent hosts are passed over, and refused logins are not repeated at once."""

import asyncio
import socket
from contextlib import ExitStack

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import queued
from queued.config.locate import Database
from queued.devdb import PrivatePostgres
from queued.store.driver.connection import AsyncConnection, Connection, LoginRefused
from queued.store.driver.statement import Statement
from tests.support.waiting import PATIENCE_S
from tests.web.server import Server

WHERE = Statement("select current_setting('data_directory')")


def ask_blocking(dsn):
    with Connection.open(Database(dsn, "queued")) as connection:
        return connection.run(WHERE)


def ask_async(dsn):
    async def ask():
        async with await AsyncConnection.open(Database(dsn, "queued")) as connection:
            return await connection.run(WHERE)

    return asyncio.run(ask())


both_drivers = pytest.mark.parametrize("ask", [ask_blocking, ask_async])


@pytest.fixture
def silent():
    """Two listening sockets that never answer."""
    with ExitStack() as stack:
        yield [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]


def behind(listeners, dsn):
    """With this connect_timeout, only a driver that does not wait for them reaches the server."""
    server = conninfo_to_dict(dsn)
    hosts = [*(each.getsockname() for each in listeners), (server["host"], server["port"])]
    host, port = (",".join(map(str, column)) for column in zip(*hosts, strict=True))
    return make_conninfo(dsn, host=host, port=port, connect_timeout=3600)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A second server, which asks the role `app` for a password and turns `banned` away."""
    with PrivatePostgres(tmp_path_factory.mktemp("guarded"), {"fsync": "off"}) as server:
        with psycopg.connect(server.dsn, autocommit=True) as admin:
            admin.execute("create role app login password 'right'; create role banned login")
            admin.execute("create role locked")
        with (server.data_dir / "pg_hba.conf").open("w") as file:
            file.write("local all app scram-sha-256\nlocal all banned reject\n")
            file.write("local all all trust\n")
        server.stop()
        server.start()
        yield server


@both_drivers
def test_a_server_behind_silent_hosts_is_reached(ask, dsn, silent):
    assert ask(behind(silent, dsn)) == ask(dsn)


def test_the_async_driver_closes_the_attempts_that_lost(dsn, silent):
    def is_hung_up(listener):
        with listener.accept()[0] as peer:
            peer.settimeout(PATIENCE_S)
            while peer.recv(1000):
                pass
        return True

    async def connect():
        async with await AsyncConnection.open(Database(behind(silent, dsn), "queued")):
            return [await asyncio.to_thread(is_hung_up, listener) for listener in silent]

    assert asyncio.run(connect()) == [True, True]


@both_drivers
def test_hosts_are_tried_in_order(ask, postgres, guarded, tmp_path, monkeypatch):
    monkeypatch.setattr("queued.store.driver.hosts.HEAD_START_S", 3600)
    for first, second in ((postgres, guarded), (guarded, postgres)):
        folders = [str(tmp_path), *(conninfo_to_dict(each.dsn)["host"] for each in (first, second))]
        both = make_conninfo(first.dsn, host=",".join(folders), dbname="postgres")
        for kind in ("read-write", "prefer-standby"):
            found = ask(make_conninfo(both, target_session_attrs=kind))
            assert found == ask(make_conninfo(first.dsn, dbname="postgres"))


def test_a_daemon_works_behind_silent_hosts(app, client, silent):
    app.dsn = behind(silent, app.dsn)
    daemon = app.run("echo", daemon='stale_after = "4s"')
    assert client.wait(client.enqueue("echo"), 30).state == "completed"
    assert daemon.stop() == 0


@both_drivers
@pytest.mark.parametrize(
    "login",
    [
        {"user": "app", "password": "wrong"},
        {"user": "app"},
        {"user": "banned"},
        {"user": "locked"},
        {"user": "nobody"},
        {"dbname": "absent"},
    ],
)
def test_a_refused_login_is_told_from_an_outage(ask, guarded, login, tmp_path):
    dsn = make_conninfo(guarded.dsn, **login)
    for hosts in ("{}", f"{{}},{tmp_path}"):
        with pytest.raises(LoginRefused):
            ask(make_conninfo(dsn, host=hosts.format(conninfo_to_dict(dsn)["host"])))
    with pytest.raises(queued.DatabaseUnavailable) as outage:
        ask(make_conninfo(dsn, host=str(tmp_path)))
    assert not isinstance(outage.value, LoginRefused)


def test_a_waiting_client_backs_off(guarded):
    dsn = make_conninfo(guarded.dsn, user="waiter")
    with queued.Client(dsn) as client, pytest.raises(LoginRefused):
        client.wait(1, timeout=4)
    assert 1 <= guarded.log_file.read_text().count('role "waiter" does not exist') <= 13


def test_serve_backs_off(guarded):
    with Server(make_conninfo(guarded.dsn, user="server")) as server:
        assert {server.anyone.get("/healthz").status_code for _ in range(100)} == {503}
    assert 1 <= guarded.log_file.read_text().count('role "server" does not exist') <= 16
