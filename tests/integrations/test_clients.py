"""One behaviour suite over Client and AsyncClient."""

import asyncio
import inspect
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone

import psycopg
import pytest

import queued
from queued.devdb import PrivatePostgres
from tests.support.app import App
from tests.support.database import install_schema
from tests.support.stages import delete_all_jobs


class Either:
    """A client whose calls block, whichever kind it is."""

    def __init__(self, client):
        self.inner = client

    def as_owner(self, owner):
        return Either(self.inner.as_owner(owner))

    def __getattr__(self, name):
        def call(*arguments, **options):
            value = getattr(self.inner, name)(*arguments, **options)
            return asyncio.run(value) if inspect.iscoroutine(value) else value

        return call


@pytest.fixture(params=[queued.Client, queued.AsyncClient])
def make(request):
    def make(*arguments, **options):
        client = Either(request.param(*arguments, **options))
        request.addfinalizer(client.close)
        return client

    return make


@pytest.fixture(scope="module")
def served(shared_dsn, tmp_path_factory):
    """A daemon that serves `echo` and `work`, and no other name."""
    with App(tmp_path_factory.mktemp("served"), shared_dsn) as app:
        app.run("echo", "work")
        yield app


@pytest.fixture
def dsn(served):
    with psycopg.connect(served.dsn) as connection:
        delete_all_jobs(connection.execute)
    return served.dsn


@pytest.fixture
def client(make, dsn):
    return make(dsn)


def ids(jobs):
    return [job.id for job in jobs]


def failed(client):
    return client.wait(client.enqueue("work", {"code": "raise KeyError('inner')"}), timeout=30)


def test_both_have_the_same_methods():
    def public(kind):
        return {name for name in dir(kind) if not name.startswith("_")}

    assert public(queued.Client) == public(queued.AsyncClient)


def test_a_job_is_stored_with_its_options(client):
    parent = client.enqueue("idle")
    run_at = datetime(2090, 1, 1, 3, tzinfo=timezone(timedelta(hours=-5)))
    options = {"max_attempts": 5, "run_at": run_at, "priority": 10, "owner": "user:42"}
    options |= {"unique_key": "u", "serial_key": "s", "after": [parent]}
    job = client.get(client.enqueue("idle", {"b": 1, "a": 2}, **options))
    assert {key: getattr(job, key) for key in options} == options
    assert (job.state, list(job.payload), job.attempts) == ("pending", ["b", "a"], 0)
    assert client.get(parent).payload == {}
    for delay in ("1h 30min", timedelta(minutes=90)):
        job = client.get(client.enqueue("idle", delay=delay))
        assert job.run_at - job.created_at == timedelta(minutes=90)


def test_a_payload_comes_back_equal(client):
    deep = []
    for _ in range(199):
        deep = [deep]
    payloads = [None, False, 0, -0.0, 1e22, 2**80, "", "a\nb\r\u2028😀\\u0000", {"": []}, deep]
    results = [client.wait(job_id, 30).result for job_id in client.enqueue_many("echo", payloads)]
    assert repr(results) == repr(payloads)


def test_many_are_stored_in_order_or_not_at_all(client):
    with pytest.raises(queued.InvalidValue, match=r"payloads\[1\]"):
        client.enqueue_many("idle", [1, {2}])
    assert client.enqueue_many("idle", []) == client.jobs() == []
    stored = client.enqueue_many("idle", iter(range(60)), priority=2)
    assert [(job.id, job.payload, job.priority) for job in client.jobs(limit=99)[::-1]] == [
        (job_id, number, 2) for number, job_id in enumerate(stored)
    ]


def test_a_unique_key_holds_while_its_job_is_live(client):
    first = client.enqueue("idle", unique_key="k")
    assert client.enqueue("idle", unique_key="k") == first
    assert client.enqueue("another", unique_key="k") != first
    client.cancel(first)
    assert client.enqueue("idle", unique_key="k") != first


def test_jobs_are_filtered_and_paged(client):
    broken = failed(client)
    owned = client.enqueue("idle", owner="ana")
    rest = client.enqueue_many("other", range(60))[::-1]
    assert ids(client.jobs()) == rest[:50]
    assert ids(client.jobs(before=rest[49])) == [*rest[50:], owned, broken.id]
    assert ids(client.jobs(name="idle")) == ids(client.jobs(owner="ana")) == [owned]
    assert ids(client.jobs(state="FAILED")) == ids(client.jobs(error="keyerror")) == [broken.id]
    assert ids(client.jobs(state=queued.State.PENDING, since="1h", limit=2)) == rest[:2]
    assert client.jobs(since=datetime.now(UTC) + timedelta(hours=1)) == []


@pytest.mark.parametrize("timeout", [0, 0.01, "10ms", timedelta(milliseconds=10)])
def test_a_wait_that_times_out_leaves_the_job(client, timeout):
    job_id = client.enqueue("idle")
    with pytest.raises(queued.WaitTimeout, match="still pending"):
        client.wait(job_id, timeout)
    assert client.get(job_id).state == "pending"


def test_cancel_ends_a_pending_job_and_asks_a_running_one(client, served):
    pending = client.cancel(client.enqueue("idle"), by="ana")
    assert (pending.state, pending.cancel_requested_by) == ("cancelled", "ana")
    assert client.cancel(pending.id, by="bo") == pending
    job_id = client.enqueue("work", {"gate": "never"})
    served.wait_for_trace("start", id=job_id)
    assert client.cancel(job_id).state == "cancel_requested"
    client.cancel(job_id, force=True)
    assert client.wait(job_id, 30).state == "cancelled"


def test_retry_makes_one_new_job(client):
    job_id = client.enqueue("idle", [1], owner="ana")
    with pytest.raises(queued.WrongState, match="pending"):
        client.retry(job_id)
    client.cancel(job_id)
    again = client.get(client.retry(job_id, priority=4))
    assert (again.payload, again.owner, again.priority, again.retry_of) == ([1], "ana", 4, job_id)
    assert client.retry(job_id) == client.get(job_id).retried_as == again.id


def test_an_owner_reaches_no_other_job(client):
    ana, bo = client.as_owner("ana"), client.as_owner("bo")
    hers, his, nobodys = ana.enqueue("idle"), bo.enqueue("idle"), client.enqueue("idle")
    for job_id in (his, nobodys, 10**9):
        for method in (ana.get, ana.wait, ana.cancel, ana.retry):
            with pytest.raises(queued.JobNotFound, match=f"^There is no job {job_id}.$"):
                method(job_id)
        with pytest.raises(queued.InvalidValue, match=f"job {job_id}, which does not exist"):
            ana.enqueue("idle", after=[job_id])
    assert ids(ana.jobs()) == ids(ana.jobs(name="idle")) == [hers]
    assert ana.get(ana.enqueue_many("idle", [1], after=[hers])[0]).owner == "ana"
    assert ana.cancel(hers).cancel_requested_by == "ana"
    assert ana.get(ana.retry(hers)).owner == "ana"
    assert client.get(his).state == "pending"


def test_an_owner_cannot_widen_its_reach(client):
    ana = client.as_owner("ana")
    job_id = ana.enqueue("idle")
    for attempt in (
        lambda: ana.as_owner("bo"),
        lambda: ana.enqueue("idle", owner="bo"),
        lambda: ana.jobs(owner="bo"),
        lambda: ana.jobs(error="x"),
        lambda: ana.cancel(job_id, force=True),
        lambda: client.as_owner(""),
        lambda: client.as_owner(None),
    ):
        with pytest.raises(queued.InvalidValue):
            attempt()


def test_keys_are_each_owners_own(client):
    clients = [client, client.as_owner("ana"), client.as_owner("bo")]
    first = [each.enqueue("idle", unique_key="k", serial_key="s") for each in clients[:2]]
    assert [each.enqueue("idle", unique_key="k") for each in clients[:2]] == first
    assert len({*first, clients[2].enqueue("idle", unique_key="k")}) == 3
    assert clients[2].wait(clients[2].enqueue("echo", serial_key="s"), 30).state == "completed"


def test_an_owner_sees_no_diagnostics(client):
    ana = client.as_owner("ana")
    job = failed(ana)
    for seen in (job, *ana.jobs(), ana.cancel(job.id)):
        assert (seen.state, seen.last_error, seen.history) == ("failed", None, None)
    assert "KeyError" in client.get(job.id).history[0].diagnostics


def test_bad_values_are_refused_before_any_sql(make, tmp_path):
    client = make(f"host={tmp_path}")  # nothing listens there
    circular = []
    circular.append(circular)
    payloads = [float("inf"), "\0", "\ud800", {1: 1}, {1}, (1,), b"", circular, "x" * 2**24]
    options = {
        "max_attempts": [0, True, "3", 1.0],
        "run_at": [datetime(2030, 1, 1), "2030-01-01", datetime.max.replace(tzinfo=UTC)],
        "delay": [5, "5", "soon", timedelta(seconds=-1)],
        "priority": [2**40, "1"],
        "owner": ["", 42, "\0"],
        "unique_key": ["", "k" * 201, "a\x1fb"],
        "serial_key": [7],
        "after": [1, "1", ["1"], [0]],
        "prioritty": [1],
    }
    calls = [("payload", "enqueue", ("idle", payload), {}) for payload in payloads]
    calls += [("name", "enqueue", (name,), {}) for name in ("", None, "n" * 201)]
    calls += [(key, "enqueue", ("idle",), {key: bad}) for key in options for bad in options[key]]
    calls += [("payloads", "enqueue_many", ("idle", bad), {}) for bad in ("ab", {"a": 1}, 3)]
    calls += [("id", name, ("1",), {}) for name in ("get", "wait", "cancel", "retry")]
    calls += [("timeout", "wait", (1, bad), {}) for bad in ([], True, float("nan"), "soon")]
    filters = {"state": "done", "since": datetime(2030, 1, 1), "limit": 0, "before": "1"}
    calls += [(key, "jobs", (), {key: bad}) for key, bad in filters.items()]
    calls += [("delay", "enqueue", ("idle",), {"delay": "1s", "run_at": datetime.now(UTC)})]
    for field, method, arguments, given in calls:
        with pytest.raises(queued.InvalidValue) as refused:
            getattr(client, method)(*arguments, **given)
        assert refused.value.field == field
    with pytest.raises(queued.DatabaseUnavailable, match="Cannot connect"):
        client.enqueue("idle")


@pytest.mark.parametrize("size", [0, -1, "3"])
def test_a_client_that_could_never_connect_is_refused(make, dsn, size):
    with pytest.raises(queued.InvalidValue, match="max_connections"):
        make(dsn, max_connections=size)


def test_without_a_dsn_the_environment_comes_before_the_config(make, served, dsn, monkeypatch):
    monkeypatch.chdir(served.folder)
    assert make().jobs() == []
    monkeypatch.setenv("QUEUED_DSN", f"{dsn} dbname=postgres")
    with pytest.raises(queued.SchemaError):
        make().jobs()


def test_threads_share_a_client(client):
    with ThreadPoolExecutor(16) as threads:
        stored = list(threads.map(lambda number: client.enqueue("idle", number), range(200)))
        unique = set(threads.map(lambda _: client.enqueue("one", unique_key="k"), range(50)))
    assert [client.get(job_id).payload for job_id in stored] == list(range(200))
    assert len(unique) == 1


def test_tasks_share_a_few_connections_and_may_be_cancelled(dsn, sql):
    async def main():
        async with queued.AsyncClient(f"{dsn} application_name=few", max_connections=3) as client:
            with psycopg.connect(dsn) as holder:
                client_in_the_way = queued.Client(dsn)
                client_in_the_way.enqueue("one", unique_key="k", connection=holder)
                for _ in range(4):
                    with pytest.raises(TimeoutError):
                        await asyncio.wait_for(client.enqueue("one", unique_key="k"), 0.05)
            stored = await asyncio.gather(*(client.enqueue("idle", n) for n in range(200)))
            [[used]] = sql("select count(*) from pg_stat_activity where application_name = 'few'")
            return used, [job.payload for job in await asyncio.gather(*map(client.get, stored))]

    assert asyncio.run(main()) == (3, list(range(200)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_disturbs_neither_side(make, dsn, sql):
    client = make(f"{dsn} application_name=forking")
    sessions = "select pid from pg_stat_activity where application_name = 'forking'"
    client.enqueue("idle", "before")
    [parents] = sql(sessions)
    if (child := os.fork()) == 0:
        status = 1
        try:
            stored = [client.enqueue("child", number) for number in range(50)]
            status = [client.get(job_id).payload for job_id in stored] != list(range(50))
            client.close()
        finally:
            os._exit(status)
    stored = [client.enqueue("parent", number) for number in range(50)]
    assert os.waitpid(child, 0)[1] == 0
    assert [client.get(job_id).name for job_id in stored] == ["parent"] * 50
    assert parents in sql(sessions)


def test_a_client_outlives_a_restart_of_the_database(make, tmp_path):
    with PrivatePostgres(tmp_path / "postgres", {"fsync": "off"}) as server:
        install_schema(server.dsn)
        client = make(server.dsn)
        first = client.enqueue("idle")
        server.stop()
        server.start()
        second = client.enqueue("idle")

        server.stop()
        with pytest.raises(queued.DatabaseUnavailable):
            client.enqueue("idle")
        seen = []
        waiter = threading.Thread(target=lambda: seen.append(client.wait(first, 30).state))
        waiter.start()
        server.start()
        client.cancel(first)
        waiter.join()
        assert (seen, ids(client.jobs())) == (["cancelled"], [second, first])
