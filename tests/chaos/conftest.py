import pytest

import queued
from queued.devdb import PrivatePostgres
from tests.chaos.proxy import Proxy
from tests.support.app import App
from tests.support.database import install_schema


@pytest.fixture
def proxy(dsn):
    with Proxy(dsn) as proxy:
        yield proxy


@pytest.fixture
def far_app(tmp_path, proxy):
    """An application on another host, whose daemons reach the database through `proxy`."""
    with App(tmp_path / "far", proxy.dsn) as app:
        yield app


@pytest.fixture
def server(tmp_path):
    """A PostgreSQL that the test may stop."""
    with PrivatePostgres(tmp_path / "postgres", {"fsync": "off"}) as server:
        install_schema(server.dsn)
        yield server


@pytest.fixture
def server_app(tmp_path, server):
    with App(tmp_path / "app", server.dsn) as app:
        yield app


@pytest.fixture
def server_client(server):
    with queued.Client(server.dsn) as client:
        yield client
