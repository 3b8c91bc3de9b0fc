"""Long lines and chains of quick jobs, which one worker runs with a hand-over between each two."""

import random
import signal
from collections import Counter

import pytest

LENGTH = 120
ADD_ONE = "result = sum(job.results.values()) + 1"


def run_line(app, client, names, codes, **settings):
    """The daemon starts on the whole line. `codes` says what the job at each position does."""
    ids = [
        client.enqueue(name, {"code": codes.get(position, "")}, serial_key="k")
        for position, name in enumerate(names)
    ]
    return ids, app.run(*sorted(set(names)), **settings)


def handed_over(sql):
    return sql("select count(*) from queued.outcome where is_handed_over")[0][0]


def test_a_chain_of_several_handlers_passes_on_each_result(app, client, sql):
    chance, ids = random.Random(1), []
    for name in chance.choices(["work", "other_work", "async_work"], [10, 10, 1], k=LENGTH):
        options = {"after": ids[-1:], "tenant": "acme", "meta": {"n": str(len(ids))}}
        check = f"assert (job.tenant, job.meta['n'], job.attempt) == ('acme', '{len(ids)}', 1)"
        ids.append(client.enqueue(name, {"code": f"{check}; {ADD_ONE}"}, **options))
    daemon = app.run("work", "other_work", "async_work")
    assert client.wait(ids[-1], 30).result == LENGTH
    assert handed_over(sql)
    daemon.wait_for("job.completed", LENGTH)
    assert sorted(event["job_id"] for event in daemon.events("job.completed")) == ids
    assert sql("select sum(jobs) from queued.job_stats") == [(LENGTH,)]


@pytest.mark.parametrize("name", ["work", "async_work"])
def test_a_line_keeps_its_order_whatever_its_jobs_do(app, client, sql, name):
    codes = {
        20: "if job.attempt == 1: result = queued.fail('Again')",
        35: "1 / 0",
        50: "if job.attempt == 1: os._exit(3)",
        65: "print('one line')",
        75: "job.progress('half', 50)",
        85: "result = queued.success('A message')",
        95: "result = {1}",
    }
    ids, _ = run_line(app, client, [name] * LENGTH, codes)
    client.wait(ids[-1], 30)
    starts = [entry["id"] for entry in app.trace("start")]
    assert starts == sorted(starts)
    for position, job in enumerate(map(client.get, ids)):
        assert job.state == ("failed" if position in (35, 95) else "completed")
        assert job.attempts == starts.count(job.id) == (2 if position in (20, 50) else 1)
    assert client.get(ids[85]).message == "A message"
    assert sql("select distinct job_id from queued.job_output") == [(ids[65],)]
    assert handed_over(sql)


@pytest.mark.parametrize("name", ["work", "async_work"])
def test_a_timeout_stops_only_its_own_job(app, client, name):
    hangs = {"work": "time.sleep(600)", "async_work": "awaited = asyncio.sleep(600)"}
    codes = {40: f"if job.attempt == 1: {hangs[name]}"}
    defaults = 'backoff = "10ms"\ntimeout = "1s"'
    ids, _ = run_line(app, client, [name] * 60, codes, defaults=defaults)
    client.wait(ids[-1], 30)
    assert [attempt.outcome for attempt in client.get(ids[40]).history] == ["timeout", "completed"]
    assert [entry["id"] for entry in app.trace("end")] == ids


def test_a_job_is_not_charged_for_a_crash_before_its_start(app, client):
    codes = dict.fromkeys((20, 40, 60), "exit_when_the_worker_waits()")
    ids, _ = run_line(app, client, ["work"] * 70, codes)
    client.wait(ids[-1], 30)
    # The thread may act only after later jobs, and those have then started too.
    starts = Counter(entry["id"] for entry in app.trace("start"))
    assert all(client.get(job_id).attempts <= starts[job_id] for job_id in ids)


def test_jobs_that_were_read_ahead_can_still_be_cancelled_and_paused(app, client, sql):
    codes = {40: "pass_gate('first')", 80: "pass_gate('second')"}
    ids, _ = run_line(app, client, ["work"] * LENGTH, codes)
    app.wait_for_trace("start", id=ids[40])
    client.cancel(ids[41])
    app.open_gate("first")
    app.wait_for_trace("start", id=ids[80])
    sql("insert into queued.pause (kind, name) values ('handler', 'work')")
    app.open_gate("second")
    app.until(lambda: sql("select from queued.pending where wait_state = 'ready'"))
    assert [entry["id"] for entry in app.trace("start")] == ids[:41] + ids[42:81]


def test_a_line_does_not_keep_the_only_slot_from_other_jobs(app, client):
    toml = "[queues.default]\nconcurrency = 1"
    codes = {40: "pass_gate()", 399: "pass_gate('never')"}
    ids, _ = run_line(app, client, ["work"] * 400, codes, toml=toml)
    app.wait_for_trace("start", id=ids[40])
    other = client.enqueue("work")
    app.open_gate()
    assert client.wait(other, 30).state == "completed"


def test_reloads_and_a_stop_neither_repeat_a_job_nor_charge_one(app, client, sql):
    ids, daemon = run_line(app, client, ["work"] * 400, {})
    for count in (40, 80):
        app.wait_for_trace("start", count=count)
        daemon.signal(signal.SIGHUP)
    app.wait_for_trace("start", count=120)
    assert daemon.stop() == 0
    assert not sql("select from queued.claimed")
    app.start()
    client.wait(ids[-1], 30)
    assert [entry["id"] for entry in app.trace("start")] == ids
    assert sql("select distinct state::text, attempts from queued.jobs") == [("completed", 1)]


def test_a_worker_runs_as_many_jobs_as_it_may_and_no_more(app, client):
    codes = dict.fromkeys(range(0, LENGTH, 5), "result = queued.success('This ends the batch')")
    ids, _ = run_line(app, client, ["work"] * LENGTH, codes, daemon="max_jobs_per_worker = 60")
    client.wait(ids[-1], 30)
    jobs_by_worker = Counter(entry["pid"] for entry in app.trace("start"))
    assert 40 < max(jobs_by_worker.values()) <= 60
