"""A hand-over must do what a completion and a claim would have done, or nothing at all."""

import psycopg
import pytest

from tests.support.stages import add_daemon, claim_all, finish, give_back, unblock_all

SHAPES = ["line", "chain"]


@pytest.fixture(autouse=True)
def daemon(sql):
    add_daemon(sql)


def enqueue_behind(client, shape, previous, name="a", **options):
    if shape == "line":
        options["serial_key"] = "k"
    elif previous:
        options["after"] = [previous, *options.get("after", ())]
    return client.enqueue(name, **options)


def start(client, sql, shape, count=3, **options):
    """Enqueues jobs one behind the other, and claims the first."""
    ids = [enqueue_behind(client, shape, None, **options)]
    while len(ids) < count:
        ids.append(enqueue_behind(client, shape, ids[-1]))
    unblock_all(sql)
    claim_all(sql)
    return ids


def followers(sql, job_id, max_jobs=100):
    rows = sql("select job_id from queued.followers(%s, '{a,b}', %s)", job_id, max_jobs)
    return [job_id for [job_id] in rows]


def hand_over(sql, done, follower):
    [[is_claimed]] = sql(
        "select queued.hand_over(1, 0, 'default', (select min(token) from queued.claimed), %s,"
        " 2000000, '[7]', %s, 5, null)",
        done,
        follower,
    )
    return is_claimed


def snapshot(sql):
    tables = "claimed pending outcome serial_line dependency unique_lock job_stats"
    return [sql(f"select t::text from queued.{table} t order by 1") for table in tables.split()]


@pytest.mark.parametrize("shape", SHAPES)
def test_each_job_is_completed_and_counted_and_the_next_one_runs(client, sql, shape):
    first, second = start(client, sql, shape, count=2, unique_key="u")
    third = enqueue_behind(client, shape, second, "b")
    assert followers(sql, first) == [second, third]
    assert followers(sql, first, max_jobs=1) == [second]
    assert hand_over(sql, first, second)
    assert [client.get(n).state for n in (second, third)] == ["running", "pending"]
    assert hand_over(sql, second, third)
    for job in map(client.get, (first, second)):
        assert (job.state, job.attempts, job.result) == ("completed", 1, [7])
    assert (client.get(third).state, client.get(third).max_attempts) == ("running", 5)
    assert sql("select name, sum(jobs), sum(duration_ms) from queued.job_stats group by 1") == [
        ("a", 2, 4)
    ]
    assert sql("select name, ids from queued.claimed") == [("b", [third])]
    assert not sql("select from queued.dependency union all select from queued.unique_lock")
    assert sql("select job_id from queued.serial_line") == ([(third,)] if shape == "line" else [])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "options", [{"name": "unserved"}, {"max_attempts": 1}, {"expires": "1h"}, {"after": "another"}]
)
def test_reading_stops_at_a_job_that_needs_an_ordinary_claim(client, sql, shape, options):
    first, second = start(client, sql, shape, count=2)
    if "after" in options:
        options = {"after": [client.enqueue("unserved")]}
    enqueue_behind(client, shape, enqueue_behind(client, shape, second, **options))
    assert followers(sql, first) == [second]


@pytest.mark.parametrize("options", [{"run_if": "any_failed"}, {"serial_key": "another"}])
def test_a_dependant_with_another_condition_is_no_follower(client, sql, options):
    [first] = start(client, sql, "chain", count=1)
    client.enqueue("a", after=[first], **options)
    assert followers(sql, first) == []


def test_reading_stops_after_two_megabytes_of_payloads(client, sql):
    [first] = start(client, sql, "line", count=1)
    client.enqueue_many("a", ["x" * 900_000] * 5, serial_key="k")
    assert len(followers(sql, first)) == 3


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "change",
    [
        "select queued.cancel({second})",
        "select queued.enqueue('a', after => array[{first}::bigint])",
        "insert into queued.pause (kind, name) values ('handler', 'a')",
        "insert into queued.pause (kind, name) values ('queue', 'default')",
        "insert into queued.pause (kind, name) values ('tenant', 'acme')",
        "update queued.pending set due_at = now() + '1h'",
        "update queued.daemon set epoch = 1",
        "update queued.daemon set condemned = 'it was silent'",
        "update queued.claimed set daemon_id = 2",
    ],
)
def test_a_change_since_the_read_leaves_everything_as_it_was(client, sql, shape, change):
    [first] = start(client, sql, shape, count=1)
    second = enqueue_behind(client, shape, first, tenant="acme")
    assert followers(sql, first) == [second]
    sql(change.format(first=first, second=second))
    before = snapshot(sql)
    assert not hand_over(sql, first, second)
    assert snapshot(sql) == before


def test_a_pause_of_something_else_is_no_obstacle(client, sql):
    first, second, _ = start(client, sql, "line")
    sql("insert into queued.pause (kind, name) values ('tenant', 'a'), ('queue', 'other')")
    assert hand_over(sql, first, second)


def test_a_job_that_commits_late_is_not_passed(client, sql, dsn):
    [first] = start(client, sql, "line", count=1)
    with psycopg.connect(dsn) as transaction:
        late = client.enqueue("a", serial_key="k", connection=transaction)
        last = client.enqueue("a", serial_key="k")
        assert followers(sql, first) == [last]
    assert not hand_over(sql, first, last)
    assert hand_over(sql, first, late)


def test_a_follower_keeps_its_turn_from_a_late_job_even_when_it_goes_back(client, sql, dsn):
    [first] = start(client, sql, "line", count=1)
    with psycopg.connect(dsn) as transaction:
        late = client.enqueue("a", serial_key="k", connection=transaction)
        last = client.enqueue("a", serial_key="k")
        assert hand_over(sql, first, last)
    for step in (unblock_all, give_back):
        step(sql)
        sql("select queued.add_rechecks(array[%s::bigint])", late)
        unblock_all(sql)
        assert sql("select id from queued.pending where wait_state = 'blocked'") == [(late,)]
        assert sql("select first_in_line from queued.pending_waits where id = %s", late) == [
            (last,)
        ]
    finish(sql, [last], "cancelled")
    unblock_all(sql)
    assert sql("select id from queued.pending where wait_state = 'ready'") == [(late,)]


def test_a_job_that_an_open_transaction_holds_is_neither_started_nor_waited_for(client, sql, dsn):
    [first] = start(client, sql, "line", count=1)
    second = enqueue_behind(client, "line", first, unique_key="u")
    with psycopg.connect(dsn) as transaction:
        assert client.enqueue("a", unique_key="u", connection=transaction) == second
        assert not hand_over(sql, first, second)
    assert hand_over(sql, first, second)


def test_a_dependant_that_commits_after_the_hand_over_is_released(client, sql, dsn):
    first, second = start(client, sql, "chain", count=2)
    with psycopg.connect(dsn) as transaction:
        late = client.enqueue("a", after=[first], connection=transaction)
        assert hand_over(sql, first, second)
    unblock_all(sql)
    assert sql("select id from queued.pending where wait_state = 'ready'") == [(late,)]
