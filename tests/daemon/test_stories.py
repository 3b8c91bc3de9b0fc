"""The life of a long job, as its owner sees it."""

import pytest

import queued
from tests.support.processes import is_dead

GATED = {"gate": "gate"}


def test_an_accepted_job_is_a_reference_and_does_not_claim_to_be_finished(app, client):
    ana = client.as_owner("ana")
    job = ana.get(ana.enqueue("work", GATED))
    assert (job.state, job.result, job.finished_at) == ("pending", None, None)
    app.run("work")
    app.wait_for_trace("start")
    with pytest.raises(queued.WaitTimeout, match="still running"):
        ana.wait(job.id, timeout=0)


def test_a_result_is_readable_by_its_owner_and_by_no_other(app, client):
    app.run("echo")
    ana, ben = client.as_owner("ana"), client.as_owner("ben")
    job_id = ana.enqueue("echo", "private")
    assert ana.wait(job_id, 30).result == "private"
    for call in (ben.get, ben.wait, ben.cancel, ben.retry):
        with pytest.raises(queued.JobNotFound):
            call(job_id)
    assert ben.jobs() == []


def test_a_failure_gives_the_owner_safe_words_and_the_operator_the_traceback(app, client):
    app.run("work")
    ana = client.as_owner("ana")
    job = ana.wait(ana.enqueue("work", {"code": "open('/sec' + 'ret/path')"}), 30)
    assert (job.state, job.message) == ("failed", "The job failed.")
    assert "/secret" not in repr(job)
    assert "/secret/path" in client.get(job.id).history[0].diagnostics
    assert "Traceback" in app.cli("show", job.id).stdout


def test_an_abandoned_job_does_not_stay_running(app, client):
    daemon = app.run("work")
    job_id = client.enqueue("work", GATED, max_attempts=1)
    app.wait_for_trace("start")
    daemon.kill()
    app.start()
    job = client.wait(job_id, 30)
    assert (job.state, job.message) == ("failed", "The job was interrupted.")


def test_a_cancellation_waits_for_the_safe_point_and_claims_to_undo_nothing(app, client):
    app.run("work")
    code = (
        "while not job.cancel_requested: time.sleep(0.01)\n"
        "trace('heard', job); pass_gate(); job.check_cancelled()"
    )
    ana = client.as_owner("ana")
    job_id = ana.enqueue("work", {"code": code})
    app.wait_for_trace("start")
    ana.cancel(job_id)
    app.wait_for_trace("heard")
    job = ana.get(job_id)
    assert (job.state, job.cancel_requested_by) == ("cancel_requested", "ana")
    app.open_gate()
    job = ana.wait(job_id, 30)
    assert job.state == "cancelled"
    assert "not undone" in job.message
    assert job.started_at < job.cancel_requested_at < job.finished_at


def test_however_a_job_ends_after_a_cancellation_it_never_runs_again(app, client):
    app.run("work", toml="[queues.default]\nconcurrency = 5")
    endings = {
        "result = 1": "completed",
        "1/0": "failed",
        "result = queued.wait(delay='1ms')": "cancelled",
        "result = queued.fail('Again')": "cancelled",
        "os._exit(1)": "cancelled",
    }
    ids = client.enqueue_many("work", [{**GATED, "code": code} for code in endings])
    app.wait_for_trace("start", count=5)
    for job_id in ids:
        client.cancel(job_id)
    app.open_gate()
    assert [client.wait(job_id, 30).state for job_id in ids] == list(endings.values())
    assert len(app.trace("start")) == 5


def test_a_forced_cancellation_kills(app, client):
    app.run("work")
    job_id = client.enqueue("work", GATED)
    pid = app.wait_for_trace("start")["pid"]
    client.cancel(job_id, force=True)
    assert client.wait(job_id, 30).state == "cancelled"
    assert is_dead(pid)


def test_progress_shows_never_goes_back_and_costs_few_writes(app, client, sql):
    sql("create sequence writes")
    sql(
        "create function counted() returns trigger language plpgsql as"
        " $$ begin perform nextval('public.writes'); return null; end $$"
    )
    for table in ("claimed", "job_state"):
        sql(
            f"create trigger counted after insert or update on queued.{table}"
            " for each row execute function counted()"
        )
    app.run("work")
    code = (
        "for n in range(300_000): job.progress('importing', percent=n / 5000)\n"
        "job.progress('checking\\0', percent=10); pass_gate()"
    )
    job_id = client.enqueue("work", {"code": code})
    app.until(lambda: client.get(job_id).phase == "checking\\x00")
    assert client.get(job_id).percent == 60
    app.open_gate()
    assert client.wait(job_id, 30).percent == 100
    assert sql("select last_value from writes")[0][0] < 50
