"""What the database itself guarantees, with no daemon."""

import itertools
import re
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

import queued
from queued.store.admin import migrate
from tests.support.database import install_schema
from tests.support.stages import claim_all, finish, make_pending

ALLOWED = {
    "pending": {"running", "cancelled"},
    "running": {"completed", "failed", "cancel_requested", "pending"},
    "cancel_requested": {"completed", "failed", "cancelled"},
    "completed": set(),
    "failed": set(),
    "cancelled": set(),
}
WAYS_TO = {
    "pending": [],
    "running": ["running"],
    "cancel_requested": ["running", "cancel_requested"],
    "completed": ["running", "completed"],
    "failed": ["running", "failed"],
    "cancelled": ["cancelled"],
}


def move(sql, job_id, state):
    """Tries the move in the way in which the store makes it, or else as someone might by hand."""
    [[current]] = sql("select state::text from queued.jobs where id = %s", job_id)
    if state == "running":
        claim_all(sql)
    elif state == "cancel_requested":
        sql("select queued.cancel(%s) where %s", job_id, current != "pending")
    elif state == "pending" and current == "running":
        give_back(sql, job_id)
    elif state == "pending":
        make_pending(sql, job_id)
    elif ALLOWED[current]:
        finish(sql, [job_id], state)
    else:
        sql("update queued.outcome set state = %s where id = %s", state, job_id)


def give_back(sql, job_id):
    sql(
        "select queued.record_attempts(json_build_array(json_build_object('id', %s::bigint,"
        " 'claim', token, 'state', 'pending', 'refund', true, 'isolate', false)))"
        " from queued.claimed where %s = any(ids)",
        job_id,
        job_id,
    )


def job_in(state, client, sql):
    job_id = client.enqueue("a")
    for step in WAYS_TO[state]:
        move(sql, job_id, step)
    return job_id


def test_the_database_allows_exactly_the_documented_moves(client, sql):
    for start, end in itertools.permutations(ALLOWED, 2):
        job_id = job_in(start, client, sql)
        # A claim and a request to cancel pass over a job that they do not apply to.
        if end in ALLOWED[start] or end in ("running", "cancel_requested"):
            move(sql, job_id, end)
        else:
            is_held = start == "cancel_requested" and end == "pending"
            words = "held by a daemon" if is_held else f"from {start} to {end}"
            with pytest.raises(psycopg.errors.CheckViolation, match=words):
                move(sql, job_id, end)
        assert client.get(job_id).state == (end if end in ALLOWED[start] else start)


@pytest.mark.parametrize("state", ["completed", "failed", "cancelled"])
def test_a_second_outcome_is_refused(client, sql, state):
    job_id = job_in(state, client, sql)
    with pytest.raises(psycopg.errors.UniqueViolation):
        finish(sql, [job_id], "cancelled")
    assert client.get(job_id).state == state


@pytest.mark.parametrize(
    ("start", "claim", "end"),
    [
        ("pending", 0, "completed"),
        ("running", 0, "completed"),
        ("running", None, "failed"),
        ("cancel_requested", 0, "cancelled"),
        ("cancel_requested", None, "cancelled"),
    ],
)
def test_an_outcome_without_its_claim_is_refused(client, sql, start, claim, end):
    job_id = job_in(start, client, sql)
    with pytest.raises(psycopg.errors.CheckViolation, match="cannot go from"):
        sql(
            "insert into queued.outcome (id, claim, finished_at, state, counts_attempt, name)"
            " values (%s, %s, now(), %s, true, 'a')",
            job_id,
            claim,
            end,
        )
    assert client.get(job_id).state == start


@pytest.mark.parametrize("level", ["read committed", "serializable"])
@pytest.mark.parametrize("state", ["running", "completed"])
def test_a_claimed_or_finished_job_cannot_be_made_pending(client, sql, state, level):
    job_id = job_in(state, client, sql)
    sql(f"set default_transaction_isolation = '{level}'")
    with pytest.raises(psycopg.errors.CheckViolation, match=f"Job {job_id}"):
        make_pending(sql, job_id)


@pytest.mark.parametrize(
    "payload", ["'{\"a\": 1}'", "'{\"a\": 1}'::json", "jsonb_build_object('a', 1)"]
)
def test_enqueue_takes_any_kind_of_json_and_options_by_name(client, sql, payload):
    [[job_id]] = sql(f"select queued.enqueue('a', {payload}, max_attempts => 5, delay => '1h')")
    job = client.get(job_id)
    assert (job.payload, job.max_attempts) == ({"a": 1}, 5)
    assert (job.run_at - job.created_at).total_seconds() == 3600


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("''", "name must be"),
        ("null", "name must be"),
        ("'a', run_at => 'infinity'", "run_at must be"),
        ("'a', max_attempts => 0", "max_attempts must be"),
        ("'a', owner => ''", "owner must be"),
        ("'a', after => '{7}'", "job 7"),
        ("'a', 'not json'", "invalid input syntax"),
        ("'a', repeat('9', 5000)", "too large"),
        ("'a', '\"\\u0000\"'", "Unicode"),
        ("'a', repeat('[', 201) || repeat(']', 201)", "200 levels"),
        ("'a', to_json(repeat('x', 16 * 1024 * 1024))", "16 MiB"),
    ],
)
def test_enqueue_refuses_bad_arguments_by_name(client, sql, arguments, words):
    with pytest.raises(psycopg.DataError, match=words):
        sql(f"select queued.enqueue({arguments})")
    assert client.jobs() == []


def test_enqueue_takes_payloads_right_at_the_limits(sql):
    sql("select queued.enqueue('a', repeat('[', 200) || '1' || repeat(']', 200))")
    sql("select queued.enqueue('a', to_json(repeat('x', 16 * 1024 * 1024 - 2)))")
    assert sql("select count(*) from queued.jobs") == [(2,)]


def test_a_failure_is_retried_once(client, sql):
    job_id = client.enqueue("a", {"n": 1}, owner="ana", priority=3)
    with pytest.raises(queued.WrongState, match="pending"):
        client.retry(job_id)
    client.cancel(job_id)
    with ThreadPoolExecutor(5) as threads:
        [new_id] = set(threads.map(client.retry, [job_id] * 5))
    new = client.get(new_id)
    assert (new.payload, new.owner, new.priority, new.retry_of) == ({"n": 1}, "ana", 3, job_id)
    assert client.get(job_id).retried_as == new_id


def test_ten_first_migrations_at_once_all_succeed(empty_dsn):
    with ThreadPoolExecutor(10) as threads:
        assert sorted(threads.map(install_schema, [empty_dsn] * 10)) == [0] + [migrate.LATEST] * 9


def test_an_upgrade_that_waits_for_a_lock_gives_way_to_producers_and_daemons(
    app, client, dsn, sql, tmp_path, monkeypatch
):
    daemon = app.run("echo", daemon='stale_after = "5s"')
    (upgrade := tmp_path / "upgrade").mkdir()
    (upgrade / "1.sql").write_text("alter table queued.job add column note text;")
    monkeypatch.setattr(migrate, "_MIGRATIONS", [*migrate._MIGRATIONS, upgrade])
    monkeypatch.setattr(migrate, "LATEST", migrate.LATEST + 1)
    waiting = "select from pg_locks where relation = 'queued.migration'::regclass and not granted"
    with ThreadPoolExecutor(1) as thread, psycopg.connect(dsn) as transaction:
        held = client.enqueue("echo", connection=transaction)
        migration = thread.submit(install_schema, dsn)
        app.until(lambda: sql(waiting), "the migration to wait")
        assert client.wait(client.enqueue("echo"), 30).state == "completed"
        assert not migration.done()
    assert migration.result() == migrate.LATEST - 1
    assert sql("select count(note) from queued.job") == [(0,)]
    app.until(lambda: "Upgrade queued on this host" in "".join(daemon.lines), "the advice")
    daemon.wait_for("daemon.lease_lost")
    later = client.enqueue("echo")
    assert [client.get(held).name, client.get(later).state] == ["echo", "pending"]


def test_an_unmigrated_or_newer_database_is_named(empty_dsn, dsn, sql):
    with pytest.raises(queued.SchemaError, match="queued migrate"):
        queued.Client(empty_dsn).enqueue("a")
    sql("insert into queued.migration values (999)")
    with pytest.raises(queued.SchemaError, match="newer"):
        install_schema(dsn)


def test_queues_in_two_schemas_are_apart(app, client, dsn):
    schema = "s" * 63
    app.configure("echo")
    app.start(env={"QUEUED_SCHEMA": schema})
    unserved = client.enqueue("echo")
    with queued.Client(dsn, schema=schema) as other:
        assert other.wait(other.enqueue("echo"), 30).state == "completed"
    assert client.get(unserved).state == "pending"


def test_folding_job_stats_keeps_its_sums(sql):
    sql(
        "insert into queued.job_stats select date_trunc('minute', now()) - n * interval '37 min',"
        " 'a', 'completed', 0, writer, 1, 2, 3 from generate_series(0, 999) n,"
        " generate_series(0, 2) writer"
    )
    for _ in range(2):
        sql("select queued.fold_job_stats()")
    [[rows, *sums]] = sql(
        "select count(*), sum(jobs), sum(duration_ms), sum(waited_ms) from queued.job_stats"
    )
    assert sums == [3000, 6000, 9000]
    assert rows < 210


def test_the_short_way_for_plain_jobs_knows_every_option(sql):
    [[options, source]] = sql(
        "select proargnames, prosrc from pg_proc where oid = 'queued.store_jobs'::regproc"
    )
    condition = source.partition("if new.priority = 0")[2].partition("then")[0]
    unknown = set(options) - set(re.findall(r"\w+", condition))
    assert unknown == {"name", "payloads", "priority", "caller", "parent_id"}
