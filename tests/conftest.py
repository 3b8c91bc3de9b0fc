import itertools
import os
import signal

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import queued
from queued.devdb import PrivatePostgres
from tests.support.app import App
from tests.support.database import install_schema

_numbers = itertools.count()


def pytest_configure():
    # Started with `&`, a shell's command ignores SIGINT, and so would each process of the tests.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name in list(os.environ):
        if name.startswith(("PG", "QUEUED_")) and name != "QUEUED_POSTGRES_BIN":
            del os.environ[name]


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    """One server for each test process. A test that stops or kills a server starts its own."""
    settings = {"fsync": "off", "max_connections": "300"}
    with PrivatePostgres(tmp_path_factory.mktemp("postgres"), settings) as server:
        install_schema(server.dsn)
        yield server


def _database(postgres, template):
    name = f"test_{next(_numbers)}"
    with psycopg.connect(postgres.dsn, dbname="postgres", autocommit=True) as admin:
        admin.execute(f"create database {name} template {template} encoding 'UTF8'")
        yield make_conninfo(postgres.dsn, dbname=name)
        admin.execute(f"drop database {name} with (force)")


@pytest.fixture
def dsn(postgres):
    """A database of this test's own, with the schema."""
    yield from _database(postgres, "queued")


@pytest.fixture
def empty_dsn(postgres):
    yield from _database(postgres, "template0")


@pytest.fixture
def client(dsn):
    with queued.Client(dsn) as client:
        yield client


@pytest.fixture
def sql(dsn):
    """Runs a statement, and returns its rows."""
    with psycopg.connect(dsn, autocommit=True) as connection:

        def run(statement, *params):
            cursor = connection.execute(statement, params or None)
            return cursor.fetchall() if cursor.rownumber is not None else None

        yield run


@pytest.fixture
def app(tmp_path, dsn):
    with App(tmp_path / "app", dsn) as app:
        yield app
