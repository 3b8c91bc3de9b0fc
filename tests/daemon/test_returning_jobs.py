"""Jobs that come back, after a wait or as a retry, and the jobs and schedules around them."""

from queued.store.reports import status
from tests.support.stages import claim_all, finish, unblock_all
from tests.support.waiting import eventually

SCHEDULE = '[schedules.tick]\nhandler = "{}"\nevery = "1s"\npayload = {{ code = "{}" }}'


def test_jobs_that_keep_waiting_do_not_starve_a_later_one(app, client):
    waits = {"seconds": 0.02, "code": "result = queued.wait(delay='10ms')"}
    ids = client.enqueue_many("work", [waits] * 40)
    later = client.enqueue("work")
    app.run("work")
    assert client.wait(later, 15).state == "completed"
    app.until(lambda: {start["id"] for start in app.trace("start")} == {*ids, later}, "every job")


def test_after_a_failed_job_means_after_its_retry(app, client, sql):
    parent = client.enqueue("echo", 7)
    claim_all(sql)
    finish(sql, [parent], "failed")
    app.run("echo", "work")
    client.wait(client.retry(parent), 30)
    code = "result = list(job.results.items())"
    child = client.wait(client.enqueue("work", {"code": code}, after=[parent]), 30)
    assert (child.state, child.after, child.result) == ("completed", [parent], [[parent, 7]])


def test_a_schedule_fires_after_its_handler_is_renamed_with_a_job_in_backoff(app, client):
    old = app.run("work", toml=SCHEDULE.format("work", "result = queued.wait(delay='1h')"))
    app.wait_for_trace("end")
    old.stop()
    app.run("other_work", toml=SCHEDULE.format("other_work", ""))
    app.wait_for_trace("end", 2, name="other_work")
    assert [job.state for job in client.jobs(name="work")] == ["pending"]


def test_the_retries_of_a_schedule_that_forbids_overlap_run_one_at_a_time(app, client, sql):
    client.schedules.put("tick", "work", cron="@yearly", payload={"seconds": 0.05})
    failures = []
    for _ in range(4):
        failures.append(client.schedules.run("tick"))
        unblock_all(sql)
        claim_all(sql)
        finish(sql, failures[-1:], "failed")
    retries = [client.retry(job_id) for job_id in failures]
    assert sql("select * from queued.run_schedule(null, 'tick')") == [(retries[0], False)]
    app.run("work")
    client.wait(retries[-1], 30)
    assert [entry["event"] for entry in app.trace()] == ["start", "end"] * 4


def test_a_job_that_goes_back_does_not_count_the_wait_for_its_parent(app, client, sql):
    parent = client.enqueue("work")
    child = client.enqueue("work", {"gate": "gate"}, after=[parent])
    sql("set session_replication_role = replica")  # Triggers keep a stored job from changing.
    sql("update queued.job set created_at = now() - interval '1h', run_at = now() - interval '1h'")
    sql("update queued.pending set due_at = now() - interval '1h'")
    sql("reset session_replication_role")
    daemon = app.run("work", daemon='shutdown_grace = "10ms"')
    eventually(lambda: client.get(child).state == "running")
    daemon.stop()
    backlog = client.session.perform(status.backlogs())["work"]
    assert backlog.due == 1 and backlog.oldest_due_s < 300
