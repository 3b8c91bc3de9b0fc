"""A debounce key merges a burst of enqueues, and a run follows every commit."""

import random
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from queued import InvalidValue
from queued.store.reports.waiting import waits_for
from tests.support.stages import claim_all, finish, give_back, unblock_all

LATER = {"debounce_key": "k", "delay": "1h"}


def pending(client):
    return [(job.id, job.payload) for job in client.jobs(state="pending")]


def test_an_enqueue_gives_the_waiting_job_its_payload_and_a_delay_up_to_the_limit(client, dsn):
    first = client.enqueue("work", 1, **LATER, max_delay="2h")
    assert client.enqueue_many("work", [2, 3], debounce_key="k", delay="9h") == [first, first]
    with psycopg.connect(dsn) as connection:
        assert client.enqueue("work", 4, debounce_key="k", connection=connection) == first
        connection.rollback()
    job = client.get(first)
    assert (job.payload, (job.run_at - job.created_at).total_seconds()) == (3, 7200)
    assert 'debounce key "k"' in client.session.perform(waits_for(first))[0].description
    others = [
        client.enqueue("other", **LATER),
        client.as_owner("ana").enqueue("work", **LATER),
        client.as_owner("bob").enqueue("work", **LATER),
        client.enqueue("work", **LATER, owner="ana"),
    ]
    assert len({first, *others}) == 5


def test_options_that_make_no_sense_together_are_refused_by_name(client, sql):
    parent = client.enqueue("work")
    for name, value in (("unique_key", "u"), ("serial_key", "s"), ("after", [parent])):
        with pytest.raises(InvalidValue, match=f"debounce_key or {name}"):
            client.enqueue("work", debounce_key="k", **{name: value})
        cast = "::bigint[]" * (name == "after")
        with pytest.raises(psycopg.DataError, match=f"debounce_key or {name}"):
            sql(f"select queued.enqueue('work', debounce_key => 'k', {name} => %s{cast})", value)
    with pytest.raises(InvalidValue, match="max_delay needs"):
        client.enqueue("work", max_delay="1s")


def test_open_transactions_take_keys_in_any_order_and_leave_one_job_each(client, sql, dsn):
    for newest in (4, 8):  # First with no waiting jobs, and then with them.
        with psycopg.connect(dsn) as one, psycopg.connect(dsn) as other:
            steps = [(one, "a"), (other, "b"), (one, "b"), (other, "a")]
            for n, (connection, key) in enumerate(steps, newest - 3):
                client.enqueue("work", n, debounce_key=key, delay="1h", connection=connection)
        unblock_all(sql)
        waiting = sorted((j.debounce_key, j.payload) for j in client.jobs(state="pending"))
        assert waiting == [("a", newest), ("b", newest - 1)]


def test_an_open_transaction_cannot_hold_a_job_after_its_max_delay(app, client, dsn):
    app.run("echo", "work")
    assert app.cli("pause", "echo").returncode == 0
    first = client.enqueue("echo", 1, **LATER, max_delay="0s")
    with psycopg.connect(dsn) as connection:
        assert client.enqueue("echo", 2, **LATER, max_delay="0s", connection=connection) == first
        assert app.cli("resume", "echo").returncode == 0
        assert client.wait(first, 30).result == 1
    app.until(lambda: client.jobs(name="echo")[0].result == 2, "a run after the commit")

    failing = {"gate": "gate", "code": "result = queued.fail('No', retry=True)"}
    running = client.enqueue("work", failing, debounce_key="k")
    app.wait_for_trace("start", id=running)
    waiting = client.enqueue("work", {}, debounce_key="k")
    assert f"the end of job {running}" in app.cli("show", waiting).stdout
    app.open_gate()
    assert client.wait(waiting, 30).state == "completed"
    replaced = client.get(running)
    assert (replaced.state, replaced.attempts) == ("cancelled", 1)
    assert replaced.message.startswith(f"Job {waiting} replaced")


def test_a_returned_job_is_replaced_and_passes_on_its_max_delay(client, sql):
    first = client.enqueue("work", 1, **LATER, max_delay="0s")
    unblock_all(sql)
    claim_all(sql)
    second = client.enqueue("work", 2, **LATER)
    give_back(sql)
    unblock_all(sql)
    assert pending(client) == [(second, 2)]
    assert client.get(second).run_at == client.get(first).run_at
    assert client.retry(first) == second
    finish(sql, [second], "cancelled")
    client.retry(second)
    assert client.enqueue("work", 3, **LATER) == client.get(second).retried_as


@pytest.mark.parametrize("ending", ["keep_newest(name, key)", "cancel(job_id)"])
def test_a_slow_statement_does_not_date_a_cancellation_at_its_own_start(client, sql, dsn, ending):
    with psycopg.connect(dsn) as transaction:
        first = client.enqueue("work", 1, **LATER, connection=transaction)
        client.enqueue("work", 2, **LATER)
    [[before, _]] = sql(
        f"select clock_timestamp(), queued.{ending} from queued.job_key where job_id = %s",
        first,
    )
    assert client.get(first).finished_at > before


@pytest.mark.parametrize("ending", ["completed", "failed"])
def test_dependants_wait_for_the_job_that_replaces_their_parent(client, sql, dsn, ending):
    def replace_waiting_job():
        unblock_all(sql)
        claim_all(sql)
        newer = client.enqueue("work", debounce_key="k")
        give_back(sql)
        return newer

    first = client.enqueue("work", debounce_key="k")
    child = client.enqueue("next", after=[first])
    apology = client.enqueue("next", after=[first], run_if="any_failed")
    second = replace_waiting_job()
    with psycopg.connect(dsn) as transaction:
        transaction.execute("select queued.cancel(%s)", [child])
        unblock_all(sql)
        transaction.rollback()
    third = replace_waiting_job()
    late = client.enqueue("next", after=[first, second])
    unblock_all(sql)
    claim_all(sql)
    dependants = [child, late, apology]
    seen = [(job.state, job.after) for job in map(client.get, dependants)]
    assert seen == [("pending", [first]), ("pending", [first, second]), ("pending", [first])]

    finish(sql, [third], ending)
    unblock_all(sql)
    claim_all(sql)
    plain, rescue = ("running", "cancelled") if ending == "completed" else ("cancelled", "running")
    assert [client.get(each).state for each in dependants] == [plain, plain, rescue]


def replaced_job(client, sql):
    """Returns a job and its replacement, before `unblock` has seen that."""
    first = client.enqueue("work", debounce_key="k")
    unblock_all(sql)
    claim_all(sql)
    sql("insert into queued.job_state (id, started_at) values (%s, now())", first)
    give_back(sql)
    second = client.enqueue("work", debounce_key="k")
    assert client.get(first).state == "cancelled"
    return first, second


def test_a_dependant_that_commits_after_the_replacement_follows_it(client, sql, dsn):
    first, second = replaced_job(client, sql)
    with psycopg.connect(dsn) as transaction:
        child = client.enqueue("next", after=[first], connection=transaction)
        unblock_all(sql)
    unblock_all(sql)
    [wait] = [each for each in client.session.perform(waits_for(child)) if each.job_ids]
    assert (client.get(child).after, wait.job_ids) == ([first], [second])


def test_a_locked_dependant_does_not_hold_up_the_replacement(client, sql, dsn):
    first, second = replaced_job(client, sql)
    child = client.enqueue("next", after=[first])
    with psycopg.connect(dsn) as transaction:
        transaction.execute("select queued.cancel(%s)", [child])
        unblock_all(sql)
        claim_all(sql)
        assert client.get(second).state == "running"


def test_producers_with_rollbacks_get_a_run_after_each_commit_and_no_overlap(app, client, dsn):
    app.run("work")

    def produce(seed):
        chance, commits = random.Random(seed), []
        with psycopg.connect(dsn) as connection:
            for _ in range(15):
                keys, commit = chance.sample("abcd", 2), chance.random() < 0.7
                for key in keys:
                    options = {"debounce_key": key, "delay": "20ms", "max_delay": "40ms"}
                    payload = {"tag": key if commit else "rolled back", "seconds": 0.005}
                    client.enqueue("work", payload, **options, connection=connection)
                [[at]] = connection.execute("select clock_timestamp()")
                commits += [(key, at) for key in keys if commit]
                connection.commit() if commit else connection.rollback()
        return commits

    with ThreadPoolExecutor(6) as threads:
        commits = [each for own in threads.map(produce, range(6)) for each in own]

    def all_have_run():
        jobs = client.jobs(limit=1000)
        return all(job.state.final for job in jobs) and all(
            any(j.debounce_key == key and j.started_at and j.finished_at > at for j in jobs)
            for key, at in commits
        )

    app.until(all_have_run, "a run after each commit")
    assert not app.trace(tag="rolled back")
    for key in "abcd":
        events = [entry["event"] for entry in app.trace(tag=key)]
        assert events[: len(events) // 2 * 2] == ["start", "end"] * (len(events) // 2)
