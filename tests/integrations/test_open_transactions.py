"""No transaction of SQLAlchemy's or Django's outlives its job."""

import json
import shutil
from pathlib import Path

import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session

from queued.integrations.transactions import is_write
from queued.testing import run_handler

OPEN = """select query from pg_stat_activity
    where datname = current_database() and state = 'idle in transaction' and query ~ 'rows'"""


@pytest.fixture
def start(app, sql, dsn):
    shutil.copytree(Path(__file__).with_name("observed_app"), app.folder, dirs_exist_ok=True)
    sql("create table rows (id integer primary key)")

    def start(*names, concurrency=1):
        tables = "".join(f'[handlers.{name}]\ncall = "untidy:{name}"\n' for name in names)
        return app.run(
            defaults=f"env = {{ APP_DSN = {json.dumps(dsn)} }}\nmax_attempts = 1",
            toml=f"{tables}[queues.default]\nconcurrency = {concurrency}",
        )

    return start


@pytest.mark.parametrize("name", ["use", "in_pool", "in_executor"])
def test_what_a_job_leaves_open_is_rolled_back(name, start, client, sql):
    daemon = start(name)
    warned = []
    for row, library in enumerate(["sqlalchemy", "django"], 1):
        for payload in ({"row": -1, "raises": True}, {}, {"row": -2}):
            job = client.wait(client.enqueue(name, {"library": library, **payload}), 30)
            assert job.state == ("failed" if "raises" in payload else "completed")
            assert sql(OPEN) == [], (library, payload)
        warned.append(job.id)
        assert "rolled back" in daemon.wait_for("job.output", job_id=job.id)["line"]
        client.wait(client.enqueue(name, {"library": library, "row": row, "commits": True}), 30)
    assert sql("select id from rows order by id") == [(1,), (2,)]
    output = daemon.events("job.output")
    assert [event["job_id"] for event in output] == warned, [each["line"] for each in output]


def test_an_async_session_that_has_only_read_is_left_with_no_transaction(start, client, sql):
    daemon = start("read_async_from_sync", "read_async")
    for name in ("read_async_from_sync", "read_async"):
        assert client.wait(client.enqueue(name), 30).state == "completed"
        assert sql(OPEN) == []
    assert not daemon.events("job.output")


def test_writes_are_told_from_reads():
    writes = ["/* a */ -- b\n UPDATE t SET a = 1", "with a as (delete from t returning 1) table a"]
    reads = ["select * from t for update", "with a as (select 1) select updated from a"]
    assert [each for each in writes + reads if is_write(each)] == writes


def test_a_thread_that_still_works_keeps_its_transaction_and_an_idle_one_reconnects(
    start, client, sql
):
    start("start_writer", "finish_writer", "django_pid_in_pool")
    for name in ("start_writer", "finish_writer"):
        assert client.wait(client.enqueue(name), 30).state == "completed"
    assert sql("select id from rows order by id") == [(1,), (2,)]

    pid = client.wait(client.enqueue("django_pid_in_pool"), 30).result
    assert sql("select pg_terminate_backend(%s, 10000)", pid) == [(True,)]
    assert client.wait(client.enqueue("django_pid_in_pool"), 30).result not in (None, pid)


def test_a_job_fails_if_its_writes_were_rolled_back_with_a_neighbours(start, client, sql):
    start("share_session", concurrency=2)
    ids = [client.enqueue("share_session", {"row": n, "raises": n == 1}) for n in (1, 2)]
    assert "shared a transaction" in client.wait(ids[1], 30).last_error
    assert sql("select id from rows") == []


@pytest.mark.parametrize("lends", [False, True], ids=["session", "connection"])
def test_a_transaction_that_a_test_began_stays_open(lends):
    def count_rows(payload):
        return session.scalar(text("select count(*) from rows"))

    engine = create_engine("sqlite://")
    with engine.connect() as connection, Session(connection) as session:
        writer = connection if lends else session
        writer.execute(text("create table rows (id integer)"))
        writer.execute(text("insert into rows values (1)"))
        assert run_handler(count_rows).result == 1
        assert count_rows({}) == 1
    engine.dispose()
