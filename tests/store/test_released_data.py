"""The last release stores jobs of every kind and is killed. This one migrates, and runs them on."""

import re
import shutil
from collections import Counter
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from tests.store.test_upgrades import new_role, run

HANDLERS = {
    "plain": "",
    "held": 'queue = "held"',
    "paused": 'queue = "single"',
    "quick": 'queue = "single"',
    "once": 'recover = "fail"',
    "few": "max_running = 1",
    "rated": 'rate_limit = "3/1h"',
    "timed": "",
}
REST = """
[queues.default]
concurrency = 12
[queues.held]
concurrency = 4
[queues.single]
concurrency = 1
[schedules.tick]
handler = "timed"
every = "1s"
payload = { hangs = true, gate = "tick" }
"""
KEPT = ("attempt", "token", "pause", "schedule", "throttle")


class Story:
    """Makes the jobs through schema 1's SQL functions, and remembers each by a label."""

    def __init__(self, app):
        self.app = app
        self.ids = {}

    def value(self, query, *params):
        with psycopg.connect(self.app.dsn, autocommit=True) as connection:
            return connection.execute(query, params or None).fetchone()[0]

    def add(self, label, name="plain", options="", **payload):
        arguments = f"%s, %s, {options.format(**self.ids)}".rstrip(", ")
        body = psycopg.types.json.Json(payload)
        self.ids[label] = self.value(f"select queued.enqueue({arguments})", name, body)

    def get(self, label, expression="state"):
        return self.value(f"select {expression} from queued.jobs where id = %s", self.ids[label])

    def until(self, condition, *labels):
        for label in labels:
            self.app.until(lambda: self.get(label, condition), f"{label}: {condition}")  # noqa: B023

    def cancel(self, label):
        assert self.value("select queued.cancel(%s, 'ann')", self.ids[label])

    def count(self, source):
        return self.value(f"select count(*) from {source}")


def store_finished_jobs(story):
    story.add("done", options="owner => 'ann', priority => 5, unique_key => 'u'", percent=50)
    story.add("large", text="é" * 100_000)
    story.add("third time", failures=2)
    story.add("failed", options="max_attempts => 2", failures=9)
    story.add("failed at once", options="max_attempts => 1", failures=9)
    story.add("crashed", crashes=True)
    story.add("cancelled", options="delay => '1h', max_attempts => 7")
    story.cancel("cancelled")
    story.add("cancelled while waiting", waits="1h")
    story.until("message = 'Warming up'", "cancelled while waiting")
    story.cancel("cancelled while waiting")
    story.add("released child", options="after => array[{done}, {large}]")
    story.add("cancelled child", options="after => array[{failed}]")
    story.add("rated done", "rated")
    story.until("finished_at is not null", *story.ids)
    story.ids["retry"] = story.value(
        "select new_job from queued.retry(%s, null, '1h')", story.ids["failed"]
    )


def store_live_jobs(story):
    story.add("running", options="unique_key => 'u', owner => 'ann'", hangs=True, percent=30)
    story.add("second attempt", failures=1, hangs=True, percent=60)
    story.add("asked to stop", "held", hangs=True, percent=1)
    story.add("at most once", "once", hangs=True, percent=1)
    story.add("turn 1", options="serial_key => 's'", hangs=True, percent=1)
    story.add("few 1", "few", hangs=True, percent=1)
    story.add("rated running", "rated", hangs=True, percent=1)
    story.until("percent is not null", *list(story.ids)[-7:])
    story.add("backing off", failures=1, delay="1h")
    story.add("waiting", waits="1h")
    story.until("message is not null", "backing off", "waiting")
    story.add("future", options="run_at => '2999-01-01', unique_key => 'later'")
    for n in (2, 3, 4):
        story.add(f"turn {n}", options=f"serial_key => 's', priority => {n}")
        story.add(f"few {n}", "few")
    story.add("child", options="after => array[{running}, {done}]")
    story.add("grandchild", options="after => array[{child}], serial_key => 't'")
    story.add("doomed child", options="after => array[{asked to stop}]")
    story.add("low", "paused", "priority => -1")
    story.add("high", "paused", "priority => 1")
    # A run of quick jobs makes the daemon prefetch. They stay behind the one that hangs.
    story.value(
        "select queued.submit('quick', array_fill('{}'::text, array[300])"
        " || '{\"hangs\": true}'::text || array_fill('{}'::text, array[30]))"
    )
    hanging = "queued.live where name = 'quick' and payload::text <> '{}' and claim is not null"
    story.app.until(lambda: story.count(hanging))


def store_jobs_that_no_daemon_has_seen(story):
    story.cancel("asked to stop")
    story.add("unchecked child", options="after => array[{done}]")
    story.add("unchecked doomed", options="after => array[{failed at once}]")
    story.add("turn 5", options="serial_key => 's'")
    story.add("rated 3", "rated")
    story.add("rated 4", "rated")
    story.add("isolated", "held")
    # A daemon isolates a job only after a crash of unknown cause, and holds a prefetched one only
    # for a moment. So this does both on its behalf.
    run(story.app.dsn, f"update queued.live set solo = true where id = {story.ids['isolated']}")
    last = "select max(id) from queued.live where name = 'quick'"
    wants = '[{"name": "quick", "most": 99, "ahead": true, "max_attempts": 3,'
    wants += ' "at_most_once": false, "from_rank": 0, "from_id": 0}]'
    story.value("select queued.enqueue('quick')")
    story.ids["prefetched"] = story.value(last)
    claim = "select token from queued.daemon d, queued.claim(d.id, d.epoch, 'single', 0, 99, %s)"
    story.value(claim, wants)
    assert story.count(f"queued.live where ahead and id = {story.ids['prefetched']}") == 1


def columns_of(dsn):
    """The select list of each table and view that the upgrade keeps."""
    rows = run(
        dsn,
        "select table_name, string_agg(quote_ident(column_name), ', ' order by ordinal_position)"
        " from information_schema.columns where table_schema = 'queued' group by 1",
    )
    return {name: columns for name, columns in rows if name in ("jobs", "schedule", *KEPT)}


def contents(dsn, stats, columns):
    sources = {name: f"(select {listed} from queued.{name})" for name, listed in columns.items()}
    # A job that waits for others had no percent, and now shows the share of them that are final.
    percent = "case when state <> 'pending' or after is null then percent end as percent"
    sources["jobs"] = re.sub(r'"?\bpercent\b"?', percent, sources["jobs"], count=1)
    sources["pause"] = f"(select distinct * from {sources['pause']} of_each_kind)"
    sources |= {"stats": f"queued.{stats}", "mine": "mine"}
    return {
        name: run(dsn, f"select row_to_json(t)::text from {source} t order by 1")
        for name, source in sources.items()
    }


@pytest.mark.slow
def test_every_job_survives_the_upgrade_and_runs_on(old_app, released):
    app, story = old_app, Story(old_app)
    shutil.copy(Path(__file__).with_name("old_handlers.py"), app.folder)
    tables = [f'[handlers.{n}]\ncall = "old_handlers:staged"\n{s}\n' for n, s in HANDLERS.items()]
    app.configure(toml="".join(tables) + REST)
    role = new_role(app.dsn)
    for command in (["grant", role], ["token", "create", "shop"], ["pause", "paused"]):
        done = app.cli(*command, env=released.env)
        assert done.returncode == 0, done.stderr
    run(app.dsn, "create view mine as select id, state, payload from queued.jobs")
    old = app.start(env=released.env)
    store_finished_jobs(story)
    store_live_jobs(story)
    app.until(lambda: story.count("queued.jobs where name = 'timed' and state = 'running'"))
    old.kill()
    others = "pg_stat_activity where datname = current_database() and application_name ~ 'queued'"
    app.until(lambda: not story.count(others))
    store_jobs_that_no_daemon_has_seen(story)
    story.ids["tick"] = story.value("select last_job_id from queued.schedule")
    columns = columns_of(app.dsn)
    before = contents(app.dsn, "tally", columns)
    assert all(before.values())
    assert story.value("select count(distinct state) from queued.jobs") == 6

    done = app.cli("migrate")
    assert done.returncode == 0, done.stderr
    assert re.search(r"Step 4 of \d+: finished jobs.\n", done.stderr)
    assert contents(app.dsn, "job_stats", columns) == before
    assert story.get("child", "percent") == 50
    assert run(app.dsn, "select kind from queued.pause order by 1") == [("handler",), ("queue",)]
    assert run(app.dsn, "select max_priority, max_pending from queued.token") == [(None, None)]
    assert not story.count(
        "queued.jobs where finished_at is null and tenant is distinct from owner"
    )
    assert story.count("queued.job_state where isolated") == 1
    causes = (
        "select min(last_error), count(*) from queued.failed_jobs group by signature order by 2"
    )
    assert run(app.dsn, causes) == [("The worker exited with status 1", 1), ("Not yet", 2)]
    assert not story.count("queued.failed_jobs where signature is null")
    as_role = make_conninfo(app.dsn, user=role)
    for key, holder in (("u", "running"), ("later", "future")):
        again = run(as_role, f"select queued.enqueue('plain', unique_key => '{key}')")
        assert again == [(story.ids[holder],)]

    (app.folder / "trace.jsonl").unlink()
    app.open_gate("upgraded")
    app.start()
    check_that_the_jobs_run_on(story)
    check_the_schedule_and_the_pause(story)


def check_that_the_jobs_run_on(story):
    app, ids = story.app, story.ids
    turns = [f"turn {n}" for n in range(1, 6)]
    few = [f"few {n}" for n in range(1, 5)]
    family = ["running", "child", "grandchild"]
    others = ["second attempt", "unchecked child", "isolated", "prefetched"]
    story.until("state = 'completed'", *turns, *few, *family, *others)
    story.until("state = 'cancelled'", "asked to stop", "doomed child", "unchecked doomed")
    story.until("state = 'failed'", "at most once")
    app.until(lambda: not story.count("queued.jobs where name = 'quick' and state <> 'completed'"))

    def events(labels):
        wanted = [ids[label] for label in labels]
        return [(seen["event"], seen["id"]) for seen in app.trace() if seen["id"] in wanted]

    for line in (turns, family, few):
        assert events(line) == [(event, ids[label]) for label in line for event in ("start", "end")]
    assert set(Counter(seen["id"] for seen in app.trace("start")).values()) == {1}
    assert story.get("child", "result") == {"parents": sorted([ids["done"], ids["running"]])}
    attempts = [
        story.get(label, "attempts") for label in ("running", "second attempt", "prefetched")
    ]
    assert attempts == [2, 3, 1]
    # Two of the three starts in this hour were before the upgrade.
    app.wait_for_trace("end", name="rated")
    assert len(app.trace("start", name="rated")) == 1
    assert not events(["backing off", "waiting", "future", "retry", "low", "high"])


def check_the_schedule_and_the_pause(story):
    app = story.app
    app.wait_for_trace("start", id=story.ids["tick"])
    now = story.value("select now()")
    app.until(lambda: story.value("select last_slot > %s from queued.schedule", now))
    assert story.count("queued.jobs where name = 'timed'") == 1
    app.open_gate("tick")
    app.until(lambda: story.count("queued.jobs where name = 'timed' and state = 'completed'") > 1)

    assert app.cli("resume", "paused").returncode == 0
    story.until("state = 'completed'", "low", "high")
    started = [seen["id"] for seen in app.trace("start", name="paused")]
    assert started == [story.ids["high"], story.ids["low"]]
