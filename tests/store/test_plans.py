"""Everyday questions about jobs read few rows, however many jobs are stored or claimed."""

import pytest

from queued.model.job import State
from queued.store.driver.session import drive
from queued.store.queue import bulk, jobs
from queued.store.queue.selection import Selection
from queued.store.reports import failures, job_summaries

# Jobs to 30,000 have finished, those to 38,000 are in four claims, and the rest are pending.
SEED = """
set local session_replication_role = replica;
insert into queued.job (id, created_at, run_at, priority, name, owner, payload, unique_key)
select n, now(), now(), 0, case when n <= 20 then 'old' else 'ok' end,
    case when n % 200 = 0 then 'ana' end, '{}', 'key' || n
from generate_series(1, 60000) n;
insert into queued.outcome (id, finished_at, state, counts_attempt, name)
select id, now(), case when id <= 20 then 'failed' else 'completed' end::queued.state, true, name
from queued.job where id <= 30000;
insert into queued.claimed
    (token, daemon_id, started_at, max_attempts, at_most_once, name, ids, started)
select id % 4, 1, now(), 3, false, 'ok', array_agg(id), '{}'
from queued.job where id between 30001 and 38000 group by 1;
insert into queued.pending (id, due_at, wait_state, rank, bytes, may_prefetch, name)
select id, now(), 'ready', 0, 2, true, name from queued.job where id > 38000;
analyze
"""
SOME_IDS = range(29_000, 39_000, 100)


def work(plan):
    """The rows that a plan's scans have looked at, and the most times that one read the claims."""
    rows = 0
    if "Scan" in plan["Node Type"]:
        rows = (plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)) * plan["Actual Loops"]
    claim_scans = plan["Actual Loops"] if plan.get("Relation Name") == "claimed" else 0
    for below in map(work, plan.get("Plans", ())):
        rows, claim_scans = rows + below[0], max(claim_scans, below[1])
    return rows, claim_scans


@pytest.fixture
def measure(client):
    """Runs an operation. Returns the size of its result, then `work` for its worst statement."""

    def measure(operation):
        seen = []

        def run(statement):
            sql = f"explain (analyze, timing off, format json) {statement.sql}"
            [[[explained]]] = connection.run(statement._replace(sql=sql))
            seen.append(work(explained["Plan"]))
            return connection.run(statement)

        return len(drive(operation, run)), *map(max, zip(*seen, strict=True))

    with client.session.connection() as connection:
        connection.execute(SEED, prepare=False)
        yield measure


def test_searches_neither_read_every_job_nor_read_the_claims_again_for_each_job(measure):
    def find(limit=20, **filters):
        return jobs.find(Selection(**filters), limit, diagnostics=True)

    # Reading the claims once, as running jobs and as jobs being cancelled, takes 16,000 rows.
    # A search does that to find the ids, and again to read those jobs.
    for label, operation, expected, max_rows in (
        ("by id", find(ids=[30_001]), 1, 17_000),
        ("by ids", find(100, ids=SOME_IDS), 100, 17_000),
        ("newest", find(), 20, 34_000),
        ("a later page", find(before=10_000), 20, 34_000),
        ("running", find(state=State.RUNNING), 20, 34_000),
        ("pending", find(state=State.PENDING), 20, 200),
        ("completed", find(state=State.COMPLETED), 20, 200),
        ("failed", find(state=State.FAILED), 20, 200),
        ("by error", failures.by_error(Selection(), 20), 1, 200),
        ("by key", find(key="key7"), 1, 34_000),
        ("by cause", find(cause="0" * 16), 0, 34_000),
        ("by name", job_summaries.summaries(Selection(name="old"), 20), 20, 17_000),
        ("to retry", bulk.matching(Selection(state=State.FAILED, retried=False)), 20, 200),
        ("to cancel", bulk.matching(Selection(owner="ana", final=False)), 150, 45_000),
    ):
        found, rows, claim_scans = measure(operation)
        assert found == expected, label
        assert rows <= max_rows and claim_scans <= 1, (label, rows, claim_scans)


def test_a_list_that_shows_a_job_as_finished_also_has_the_successor_stored_before_that(client):
    first = client.enqueue("a")

    def run(statement):
        rows = connection.run(statement)
        client.enqueue("a")
        client.cancel(first)
        return rows

    with client.session.connection() as connection:
        listed = drive(jobs.find(Selection(), 20, diagnostics=False), run)
    assert any(job.state == "pending" for job in listed)
