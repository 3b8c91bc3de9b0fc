import psycopg
import pytest

from tests.support.app import App
from tests.support.released import Released


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    return Released(tmp_path_factory.mktemp("released"))


@pytest.fixture
def old_app(tmp_path, empty_dsn, released):
    """An application whose database has schema 1."""
    with psycopg.connect(empty_dsn, autocommit=True) as connection:
        connection.execute(released.schema)
    with App(tmp_path / "app", empty_dsn) as app:
        app.configure("work")
        yield app
