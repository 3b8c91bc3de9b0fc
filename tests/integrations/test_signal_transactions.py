"""`client.signal` on every kind of connection, with the sync and the async client."""

import uuid

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import queued
from tests.integrations.callers import CALLERS

DATA = {"by": "o'neil %s :x $1 \\ é", "n": [1.5, None]}


@pytest.fixture
def dsn(shared_dsn):
    return shared_dsn


def stored(sql, job_id):
    return sql("select name, data from queued.job_signal where job_id = %s order by name", job_id)


@pytest.mark.parametrize(("kind", "variant"), CALLERS)
def test_a_signal_shares_the_fate_of_the_transaction(kind, variant, dsn, client, sql):
    job_id, cancelled = client.enqueue("approve"), client.cancel(client.enqueue("approve")).id
    caller = kind(dsn, variant)
    with caller.held:
        sender = caller.client(dsn)

        def send(target, data, by=sender):
            return caller.finish(by.signal(target, "ok", data, connection=caller.connection))

        for end, expected in ((caller.rollback, []), (caller.commit, [("ok", DATA)])):
            assert send(job_id, DATA) is True
            assert send(job_id, "later") is False
            with pytest.raises(queued.WrongState):  # No refusal aborts the transaction.
                send(cancelled, None)
            with pytest.raises(queued.JobNotFound):
                send(job_id, None, sender.as_owner("ana"))
            with pytest.raises(queued.InvalidValue, match="1 MiB"):
                send(job_id, "x" * 2**20)
            assert stored(sql, job_id) == []
            end()
            assert stored(sql, job_id) == expected
        assert caller.finish(sender.signal(job_id, "without a connection")) is True
        assert stored(sql, job_id)[1] == ("without a connection", None)


def test_a_role_signals_once_it_is_granted(dsn, client, sql):
    role, job_id = f"app_{uuid.uuid4().hex}", client.enqueue("approve")
    sql(f"create role {role} login")
    its_dsn = make_conninfo(dsn, user=role)
    with queued.Client(its_dsn) as app, psycopg.connect(its_dsn, autocommit=True) as connection:
        with pytest.raises(queued.DatabaseError, match="queued grant"):
            app.signal(job_id, "a")
        sql("select queued.grant_to(%s)", role)
        assert app.signal(job_id, "a", 1) and app.signal(job_id, "b", 2, connection=connection)
        assert connection.execute("select queued.signal(%s, 'c', '3')", [job_id]).fetchone()[0]
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            connection.execute("select * from queued.job_signal")
    assert stored(sql, job_id) == [("a", 1), ("b", 2), ("c", 3)]
