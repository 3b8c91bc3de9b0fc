import uuid
from contextlib import contextmanager

import psycopg
import pytest
from psycopg.conninfo import make_conninfo


@pytest.fixture(scope="module")
def lasting_database(postgres):
    """Makes databases for the tests of a module to share, where one each would take too long."""

    @contextmanager
    def database(template="queued"):
        name = f"shared_{uuid.uuid4().hex}"
        with psycopg.connect(postgres.dsn, dbname="postgres", autocommit=True) as admin:
            admin.execute(f"create database {name} template {template} encoding 'UTF8'")
            yield make_conninfo(postgres.dsn, dbname=name)
            admin.execute(f"drop database {name} with (force)")

    return database


@pytest.fixture(scope="module")
def shared_dsn(lasting_database):
    with lasting_database() as dsn:
        yield dsn
