"""`client.cancel` on every kind of connection, with the sync and the async client."""

import uuid

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import queued
from tests.integrations.callers import CALLERS

BY = "o'neil %s :x $1 \\ é"


@pytest.fixture
def dsn(shared_dsn):
    return shared_dsn


@pytest.mark.parametrize(("kind", "variant"), CALLERS)
def test_a_cancellation_shares_the_fate_of_the_transaction(kind, variant, dsn, client):
    job_id = client.enqueue("export", {"to": "€"}, expires="1h", meta={"a": "b"}, owner="bo")
    caller = kind(dsn, variant)
    with caller.held:
        own = caller.client(dsn)

        def cancel(target, by=own):
            return caller.finish(by.cancel(target, BY, connection=caller.connection))

        for end, state in ((caller.rollback, "pending"), (caller.commit, "cancelled")):
            with pytest.raises(queued.JobNotFound):  # This does not abort the transaction.
                cancel(job_id, own.as_owner("ana"))
            seen = cancel(job_id)
            assert (seen.state, seen.cancel_requested_by) == ("cancelled", BY)
            assert cancel(job_id, own.as_owner("bo")).history is None
            assert cancel(caller.enqueue(own, "export")).state == "cancelled"
            assert client.get(job_id).state == "pending"
            end()
            assert client.get(job_id).state == state
        assert seen == client.get(job_id)


def test_a_granted_role_cancels_and_reschedules(dsn, client, sql):
    role, job_id = f"app_{uuid.uuid4().hex}", client.enqueue("export", {"to": "€"})
    sql(f"create role {role} login")
    its_dsn = make_conninfo(dsn, user=role)
    latin = psycopg.connect(its_dsn, client_encoding="LATIN1")
    with queued.Client(its_dsn) as app, latin as connection:
        with pytest.raises(queued.DatabaseError, match="queued grant"):
            app.reschedule(job_id, priority=1)
        sql("select queued.grant_to(%s)", role)
        assert app.reschedule(job_id, priority=1).priority == 1
        connection.execute("select queued.reschedule(%s, priority => 2)", [job_id])
        job = app.cancel(job_id, connection=connection)
    assert (job.priority, job.payload, job.cancel_requested_by) == (2, {"to": "€"}, role)
    assert client.get(job_id).state == "cancelled"
