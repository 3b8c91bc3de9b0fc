"""A server or a role that cannot hold the queue gets the real cause and its fix."""

import asyncio

import pytest
from psycopg.conninfo import make_conninfo

import queued
from queued.store.driver import connection
from tests.store.test_upgrades import new_role, run
from tests.support.database import install_schema


@pytest.mark.parametrize(
    ("setup", "cause"),
    [("select", "lacks the CREATE privilege"), ("create schema queued", "may not create tables")],
)
def test_a_role_that_cannot_create_gets_a_fix_that_works(empty_dsn, setup, cause):
    run(empty_dsn, setup)
    as_role = make_conninfo(empty_dsn, user=new_role(empty_dsn))
    with pytest.raises(queued.SchemaError, match=cause) as refusal:
        install_schema(as_role)
    run(empty_dsn, str(refusal.value).partition("again: ")[2])
    install_schema(as_role)
    assert run(as_role, "select queued.enqueue('a')") == [(1,)]


def test_a_server_that_is_too_old_is_named(dsn, client, sql, monkeypatch):
    [[found]] = sql("select current_setting('server_version_num')::integer / 10000")
    monkeypatch.setattr(connection, "OLDEST_POSTGRESQL", found + 1)
    message = f"runs PostgreSQL {found}, and queued needs {found + 1} or later"
    with pytest.raises(queued.SchemaError, match=message):
        install_schema(dsn)
    with pytest.raises(queued.SchemaError, match=message):
        asyncio.run(queued.AsyncClient(dsn).enqueue("a"))
    monkeypatch.setattr(connection, "OLDEST_POSTGRESQL", found)
    assert client.enqueue("a") == 1
