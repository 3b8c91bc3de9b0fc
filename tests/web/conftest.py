from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from tests.web.server import Server

_EMPTY_EVERY_TABLE = """do $$ declare name text; begin
    for name in select tablename from pg_tables
        where schemaname = 'queued'
            and tablename not in ('migration', 'schema_manifest', 'schema_digest')
        order by tablename = 'daemon'
    loop execute format('delete from queued.%I', name); end loop;
end $$"""


@pytest.fixture(scope="package")
def shared_server(postgres):
    """Starting one takes a second, so the tests share it and its database."""
    with psycopg.connect(postgres.dsn, dbname="postgres", autocommit=True) as admin:
        admin.execute("create database web template queued")
        with Server(make_conninfo(postgres.dsn, dbname="web"), "--poll-rate", "100000") as server:
            yield server
        admin.execute("drop database web with (force)")


@pytest.fixture
def dsn(shared_server):
    with psycopg.connect(shared_server.dsn, autocommit=True) as connection:
        connection.execute(_EMPTY_EVERY_TABLE)
    return shared_server.dsn


@pytest.fixture
def server(shared_server, dsn):
    yield shared_server
    assert not shared_server.process.events("library.log", level="error")


@pytest.fixture
def ana(server):
    return server.as_("ana")


@pytest.fixture
def operator(server):
    return server.as_("root", "operator")


@pytest.fixture
def failed(app, client):
    """Runs one job of the module `failing` for each error, and returns the ids once they end."""
    app.write("failing.py", Path(__file__).with_name("failing.py").read_text())
    tables = [f'[handlers.{name}]\ncall = "failing:{name}"\n' for name in ("charge", "decline")]
    app.run(toml="".join(tables))

    def failed(*errors, name="charge", **options):
        return [client.wait(each).id for each in client.enqueue_many(name, errors, **options)]

    return failed
