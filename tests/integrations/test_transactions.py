"""One behaviour suite over every kind of connection that a caller may pass."""

import subprocess
import sys
import traceback
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
import sqlalchemy
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import queued
from tests.integrations.callers import CALLERS, SqlAlchemy
from tests.support.database import install_schema
from tests.support.stages import delete_all_jobs

SECRET = {"card": "4111-secret"}


@pytest.fixture(scope="module")
def other_dsn(lasting_database):
    with lasting_database() as dsn:
        install_schema(dsn, "elsewhere")
        yield dsn


@pytest.fixture
def dsn(shared_dsn):
    with psycopg.connect(shared_dsn) as connection:
        connection.execute("create table if not exists orders (id int)")
        connection.execute("delete from orders")
        delete_all_jobs(connection.execute)
    return shared_dsn


@pytest.fixture(params=CALLERS, ids=lambda pair: f"{pair[0].__name__}-{pair[1]}")
def connect(request):
    kind, variant = request.param

    def connect(dsn):
        caller = kind(dsn, variant)
        request.addfinalizer(caller.held.close)
        return caller

    return connect


@pytest.fixture
def caller(connect, dsn):
    return connect(dsn)


@pytest.fixture
def producer(caller, dsn):
    return caller.client(dsn)


def stored(sql):
    return sql("select (select count(*) from orders), (select count(*) from queued.jobs)")[0]


@pytest.mark.parametrize("orders", [0, 1], ids=["first", "second"])
def test_the_job_shares_the_fate_of_the_transaction(caller, producer, sql, orders):
    for end, expected in ((caller.rollback, (0, 0)), (caller.commit, (orders, 1))):
        if orders:
            caller.execute("insert into orders values (1)")
        job_id = caller.enqueue(producer, "ship")
        assert stored(sql) == (0, 0)
        end()
        assert stored(sql) == expected
    assert sql("select id from queued.jobs") == [(job_id,)]


def test_payloads_and_options_arrive_unchanged(caller, producer, client):
    awkward = "%s %(name)s :name $1 ' \" \\ \n queued. ñ 😀"
    payloads = [{awkward: awkward, "a": 1e22}, None, "", [2**70]]
    run_at = datetime.now(UTC) + timedelta(days=1)
    options = {"priority": -3, "max_attempts": 7, "owner": awkward, "serial_key": awkward}
    parent = caller.enqueue(producer, "first", unique_key=awkward, delay="1h")
    assert caller.enqueue(producer, "first", unique_key=awkward) == parent
    options |= {"run_at": run_at, "after": [parent]}
    ids = caller.finish(
        producer.enqueue_many(awkward, payloads, connection=caller.connection, **options)
    )
    caller.commit()
    jobs = [client.get(job_id) for job_id in ids]
    assert [repr(job.payload) for job in jobs] == list(map(repr, payloads))
    assert {key: getattr(jobs[0], key) for key in options} == options
    assert jobs[0].name == awkward


def test_a_mistake_leaves_the_transaction_usable(caller, producer, dsn, sql):
    caller.execute("insert into orders values (1)")
    for payload in (float("nan"), "\0", {1: 2}, {1}):
        with pytest.raises(queued.InvalidValue, match="payload"):
            caller.enqueue(producer, "ship", payload)
    with pytest.raises(queued.InvalidValue, match="time zone"):
        caller.enqueue(producer, "ship", run_at=datetime.now())
    needed = "AsyncClient" if caller.is_async else "Client"
    with pytest.raises(queued.InvalidValue, match=f"needs queued.{needed}"):
        caller.enqueue(caller.client(dsn, is_async=not caller.is_async), "ship")
    caller.enqueue(producer, "ship")
    caller.commit()
    assert stored(sql) == (1, 1)


def test_the_servers_refusals_are_ours_and_do_not_quote_the_payload(caller, producer, dsn):
    with pytest.raises(queued.InvalidValue, match="after names job 999999") as refused:
        caller.enqueue(producer, "ship", SECRET, after=[999_999])
    assert refused.value.field == "after"
    with pytest.raises(queued.DatabaseError, match="transaction is aborted") as aborted:
        caller.enqueue(producer, "ship", SECRET)
    caller.rollback()
    with pytest.raises(queued.SchemaError, match="no usable queue") as missing:
        caller.enqueue(caller.client(dsn, schema="absent"), "ship", SECRET)
    for caught in (refused, aborted, missing):
        assert "4111" not in "".join(traceback.format_exception(caught.value))


def test_a_queue_in_another_database_gets_no_job(connect, dsn, other_dsn):
    caller = connect(other_dsn)
    with pytest.raises(queued.InvalidValue, match="another database"):
        caller.enqueue(caller.client(dsn), "ship")
    job_id = caller.enqueue(caller.client(other_dsn, schema="elsewhere"), "ship")
    caller.commit()
    with queued.Client(other_dsn) as one, queued.Client(other_dsn, schema="elsewhere") as other:
        assert (one.jobs(), other.get(job_id).name) == ([], "ship")


def test_a_lost_connection_says_that_the_commit_is_unknown(caller, producer, sql):
    caller.execute("insert into orders values (1)")
    sql(
        "create or replace function die() returns trigger language plpgsql as $$ begin"
        " perform pg_terminate_backend(pg_backend_pid()), pg_sleep(30); return new; end $$"
    )
    sql(
        "create or replace trigger die before insert on queued.job for each row"
        " when (new.name = 'fatal') execute function die()"
    )
    with pytest.raises(queued.CommitUnknown):
        caller.enqueue(producer, "fatal", SECRET)
    with pytest.raises(queued.QueuedError) as again:
        caller.enqueue(producer, "ship", SECRET)
    assert "4111" not in str(again.value)
    assert stored(sql) == (0, 0)


@pytest.mark.parametrize("variant", ["psycopg-session", "psycopg2-session", "asyncpg-session"])
@pytest.mark.parametrize("missing", ["host", "user"])
def test_a_session_that_cannot_connect_has_stored_nothing(dsn, tmp_path, variant, missing):
    caller = SqlAlchemy(make_conninfo(dsn, **{missing: str(tmp_path)}), variant)
    with caller.held, pytest.raises(queued.DatabaseUnavailable, match="Cannot connect"):
        caller.enqueue(caller.client(dsn), "ship")


def test_a_database_without_the_queue_is_named_as_the_cause(client, empty_dsn):
    with (
        psycopg.connect(empty_dsn) as connection,
        pytest.raises(queued.SchemaError, match="connect to the database that holds the queue"),
    ):
        client.enqueue("ship", connection=connection)


def test_a_dsn_that_names_no_database_is_asked_which_it_means(dsn, other_dsn, monkeypatch):
    given = conninfo_to_dict(dsn)
    monkeypatch.setenv("PGDATABASE", given.pop("dbname"))
    with queued.Client(make_conninfo(**given)) as client:
        with psycopg.connect(dsn) as right:
            job_id = client.enqueue("ship", connection=right)
        with psycopg.connect(other_dsn) as wrong, pytest.raises(queued.InvalidValue):
            client.enqueue("ship", connection=wrong)
        assert [job.id for job in client.jobs()] == [job_id]


def test_the_client_needs_no_connection_of_its_own(dsn, other_dsn, sql):
    client = queued.Client(make_conninfo(dsn, user="no_such_role"))
    with psycopg.connect(dsn) as right:
        client.enqueue("ship", connection=right)
    with psycopg.connect(other_dsn) as wrong, pytest.raises(queued.InvalidValue, match="another"):
        client.enqueue("ship", connection=wrong)
    assert stored(sql) == (0, 1)


def test_what_cannot_carry_a_job_is_refused_by_name(client, dsn):
    engine = sqlalchemy.create_engine("sqlite://")
    with psycopg.connect(dsn) as closed:
        pass
    with engine.connect() as sqlite, psycopg.connect(dsn, client_encoding="latin1") as latin:
        for connection, cause in (
            (dsn, "not a str"),
            (engine, "take a connection first"),
            (sqlite, "leads to sqlite"),
            (closed, "is closed"),
            (latin, "Use UTF8"),
        ):
            with pytest.raises(queued.InvalidValue, match=cause):
                client.enqueue("ship", "😀", connection=connection)
    engine.dispose()


def test_no_other_driver_is_imported(dsn):
    program = (
        "import sys, psycopg, queued\n"
        "queued.Client(sys.argv[1]).enqueue('ship', connection=psycopg.connect(sys.argv[1]))\n"
        "assert not {'psycopg2', 'asyncpg', 'sqlalchemy', 'django'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program, dsn], check=True)


def test_enqueue_all_stores_mixed_jobs_in_order_or_none(caller, producer, client, sql):
    def enqueue_all(*jobs):
        return caller.finish(producer.enqueue_all(jobs, connection=caller.connection))

    first_payload = {"text": '%(x)s :y \\ \n " é'}
    jobs = [
        queued.NewJob("a", first_payload, unique_key="k"),
        *(queued.NewJob("b", number, priority=5, meta={"m": "1"}) for number in range(2)),
        queued.NewJob("a", first_payload, unique_key="k"),
        queued.NewJob("c", delay="1h"),
    ]
    with pytest.raises(queued.InvalidValue):
        enqueue_all(*jobs, queued.NewJob("d", after=[10**15]))
    caller.rollback()
    assert enqueue_all() == []
    first, second, third, again, last = enqueue_all(*jobs)
    assert stored(sql) == (0, 0)
    caller.commit()
    assert first == again < second < third < last
    found = [(job.name, job.payload, job.priority) for job in client.jobs()[::-1]]
    assert found == [("a", jobs[0].payload, 0), ("b", 0, 5), ("b", 1, 5), ("c", {}, 0)]
