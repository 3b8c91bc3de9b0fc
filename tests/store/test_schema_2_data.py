"""The release with schema 2 leaves work of every kind half done, and this one finishes it."""

import json

import psycopg
import pytest

import queued
from queued.store.driver.statement import Statement
from tests.store.test_released_programs import upgrade
from tests.store.test_schema_2 import call_old_client
from tests.store.test_upgrades import run
from tests.support import stages
from tests.support.app import App
from tests.support.database import install_schema
from tests.support.released import Released

OLD = "not os.path.exists('upgraded')"
FAILS = {"code": f"assert not ({OLD})"}
HANGS = {"gate": "upgraded"}
SLEEPS = {"code": f"result = job.step('first', lambda: {OLD}); job.sleep('nap', '1h')"}
BACKS_OFF = {"code": "result = queued.fail('No', retry=True, delay='1h')"}
UNFINISHED = "select id from queued.jobs where finished_at is null"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return Released(tmp_path_factory.mktemp("release"), version=2)


class Story:
    """Makes jobs through schema 2's SQL functions, and remembers each by a label."""

    def __init__(self, app, connection):
        self.app, self.connection, self.ids = app, connection, {}

    def sql(self, query, *params):
        cursor = self.connection.execute(query, params or None)
        return cursor.fetchall() if cursor.rownumber is not None else None

    def add(self, label, payload=(), options="priority => 0"):
        call = f"select queued.enqueue('work', %s::text, {options.format(**self.ids)})"
        [[self.ids[label]]] = self.sql(call, json.dumps({"tag": label, **dict(payload)}))

    def retry(self, label, of):
        call = "select new_job from queued.retry(%s, null, null)"
        [[self.ids[label]]] = self.sql(call, self.ids[of])

    def until(self, condition, *labels):
        query = f"select from queued.jobs where id = any(%s) and {condition}"
        ids = [self.ids[label] for label in labels]
        self.app.until(lambda: len(self.sql(query, ids)) == len(ids), f"{labels}: {condition}")


def fill_with_a_daemon(story):
    story.add("sleeper", SLEEPS)
    story.add("parent", FAILS, "max_attempts => 1, group_key => 'g'")
    story.add("child", (), "after => array[{parent}], group_key => 'g'")
    story.add("grandchild", (), "after => array[{child}], group_key => 'g'")
    story.add("stale", FAILS, "max_attempts => 1, debounce_key => 'run', delay => '1ms'")
    story.add("replaced", BACKS_OFF, "debounce_key => 'd', delay => '1ms', group_key => 'd'")
    story.add("running", HANGS, "debounce_key => 'busy', delay => '1ms'")
    story.add("holder", HANGS, "unique_key => 'u'")
    story.until("state = 'cancelled'", "grandchild")
    story.until("state = 'failed'", "stale")
    story.until("state = 'pending' and started_at is not null", "sleeper", "replaced")
    for label in ("running", "holder"):
        story.app.wait_for_trace("start", tag=label)
    story.add("dropped", (), "debounce_key => 'again', delay => '1h'")
    story.sql("select queued.cancel(%s)", story.ids["dropped"])
    story.add("later", (), "debounce_key => 'again', delay => '1ms'")
    story.add("newer", (), "debounce_key => 'run', delay => '1ms'")
    with story.connection.transaction():  # The dependants come back before the retry can fail.
        story.retry("second", "parent")
        story.sql("select queued.retry_dependants(true) from generate_series(1, 2)")
    story.until("state = 'failed'", "second")
    story.until("state = 'completed'", "newer", "later")
    settled = "select from queued.jobs where group_key = 'g' and state = 'cancelled'"
    story.app.until(lambda: len(story.sql(settled)) == 4)
    story.add("turn0", HANGS, "serial_key => 's'")  # A hand-over needs a claim of one job.
    story.app.wait_for_trace("start", tag="turn0")


def fill_without_one(story):
    story.add("cleanup", (), "after => array[{second}], run_if => 'all_finished'")
    story.add("turn1", (), "serial_key => 's'")
    story.add("turn2", (), "serial_key => 's'")
    story.add("follows", (), "debounce_key => 'busy', delay => '1ms'")
    story.add("after replaced", (), "after => array[{replaced}]")
    story.sql("select queued.unblock(1000)")
    [[handed_over]] = story.sql(
        "select queued.hand_over(d.id, epoch, 'default', token, ids[1], 1, null, %s, 3, null)"
        " from queued.claimed, queued.daemon d where ids = array[%s::bigint]",
        story.ids["turn1"],
        story.ids["turn0"],
    )
    assert handed_over
    story.retry("third", "second")
    story.add("replacement", (), "debounce_key => 'd', delay => '1ms'")
    story.sql(
        """select queued.submit('work', '{"{\\"tag\\": \\"successor\\"}"}', unique_key => 'u',"""
        " caller => %s)",
        story.ids["holder"],
    )
    story.add("overwritten", (), "debounce_key => 'late', delay => '1ms'")
    with psycopg.connect(story.app.dsn) as other:
        other.execute("select from queued.pending for update")
        story.add("deferred", (), "debounce_key => 'late', delay => '1ms'")
    for table in (
        "deferred_enqueue",
        "dependant_retry",
        "recheck",
        "unique_lock where given_up > 0",
    ):
        assert story.sql(f"select from queued.{table}"), table


def test_every_job_is_unchanged_and_comes_to_the_right_end(tmp_path, empty_dsn, release):
    run(empty_dsn, release.schema)
    with App(tmp_path / "app", empty_dsn) as app, psycopg.connect(empty_dsn) as connection:
        connection.autocommit = True
        story = Story(app, connection)
        app.configure("work", toml="[queues.default]\nconcurrency = 5")
        old = app.start(env=release.env)
        fill_with_a_daemon(story)
        old.kill()
        others = (
            "pg_stat_activity where datname = current_database() and application_name ~ 'queued'"
        )
        app.until(lambda: not story.sql(f"select from {others}"))
        fill_without_one(story)
        # The percent of a dependant now follows its parents' latest jobs.
        jobs = (
            "select to_jsonb(j) - case when after is null then '' else 'percent' end"
            " from queued.jobs j order by id"
        )
        before = [job for [job] in run(empty_dsn, jobs)]

        assert install_schema(empty_dsn) == 2
        after = run(empty_dsn, jobs)
        assert [
            {key: job[key] for key in was} for was, [job] in zip(before, after, strict=True)
        ] == before

        stages.unblock_all(story.sql)
        story.sql("select queued.reschedule(%s, delay => '0s')", story.ids["sleeper"])
        (app.folder / "trace.jsonl").unlink()
        app.open_gate("upgraded")
        app.start()
        app.until(lambda: not story.sql(UNFINISHED))
        check_the_ends(story)
    retries = (f"retry({story.ids[label]})" for label in ("stale", "dropped"))
    merged_into = [str(story.ids[label]) for label in ("newer", "later")]
    assert call_old_client(release, empty_dsn, *retries) == merged_into


def check_the_ends(story):
    lines = [
        ["parent", "child", "grandchild"],
        ["parent", "cleanup"],
        ["follows"],  # It replaces the job that the dead daemon was running.
        ["holder", "successor"],
        ["turn1", "turn2"],
        ["replacement", "after replaced"],
        ["deferred"],
        ["sleeper"],
    ]
    trace = [(seen["tag"], seen["event"]) for seen in story.app.trace()]
    assert {tag for tag, _ in trace} == {tag for line in lines for tag in line}
    for line in lines:
        expected = [(tag, event) for tag in line for event in ("start", "end")]
        assert [seen for seen in trace if seen[0] in line] == expected
    story.until("result::text = 'true'", "sleeper")  # Its step did not run again.
    with queued.Client(story.app.dsn) as client:
        for key, jobs in (("g", 3), ("d", 1)):
            counts = client.group(key).counts()
            assert counts["completed"] == sum(counts.values()) == jobs


def test_the_released_client_retries_after_the_upgrade(dsn, sql, release):
    sql("select queued.enqueue('a', group_key => 'g') from generate_series(1, 2)")
    sql("select queued.enqueue('b', after => '{1}', group_key => 'g')")
    stages.add_daemon(sql)
    stages.claim_all(sql)
    stages.finish(sql, [1, 2], "failed")
    stages.unblock_all(sql)
    calls = ["retry(1)", "group('g').retry()", "group('g').counts()['pending']"]
    assert call_old_client(release, dsn, *calls) == ["4", "1", "3"]


SEED = """
set session_replication_role = replica;
insert into queued.job (id, created_at, run_at, priority, name, payload, debounce_key)
select n, now(), now(), 0, 'a', '{{}}', 'key ' || n from generate_series(1, {jobs}) n;
insert into queued.outcome (id, finished_at, state, counts_attempt, name, retried_as)
select n, now(), case when n % 100 = 1 then 'failed' else 'completed' end::queued.state, true, 'a',
    case when n % 200 = 1 then n + 1 end
from generate_series(1, {jobs}) n;
insert into queued.job_state (id, percent) select generate_series(1, {jobs}), 100;
select setval('queued.job_id', {jobs});
analyze;
"""


def test_the_upgrade_neither_reads_nor_rewrites_the_completed_jobs(empty_dsn, release):
    run(empty_dsn, release.schema + SEED.format(jobs=10_000))
    relations = """pg_class where oid in (select unnest(array[indrelid, indexrelid]) from pg_index
        where indrelid = any('{queued.job, queued.outcome, queued.job_state}'::regclass[]))"""
    files = run(empty_dsn, f"select relfilenode from {relations}")
    touched = []
    query = f"""select sum(pg_stat_get_xact_tuples_returned(oid)), sum(
        pg_stat_get_xact_tuples_updated(oid) + pg_stat_get_xact_tuples_inserted(oid))
        from {relations}"""

    def count(connection):
        touched.extend(connection.run(Statement(query, is_in_schema=True)))

    upgrade(empty_dsn, "new functions", count)
    [[read, written]] = touched
    assert 0 < read < 2000
    assert written == 0
    assert set(files) <= set(run(empty_dsn, f"select relfilenode from {relations}"))
