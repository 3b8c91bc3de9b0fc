"""No attempt starts after a job's expiry, and a job that waits then is cancelled."""

import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psycopg
import pytest

from queued import InvalidValue
from queued.store.admin.migrate import LATEST
from queued.store.queue import claims, leases, maintenance, time_travel
from queued.store.reports.waiting import waits_for

PAST = datetime(2020, 1, 1, tzinfo=UTC)


def test_jobs_expire_whatever_they_wait_for_but_not_while_they_run(app, client):
    app.run("work", "echo", "other_work\nbackoff = '1h'\nmax_backoff = '1h'")
    assert app.cli("pause", "echo").returncode == 0
    # Each of the next jobs finds a free worker, since a new one may not load before the expiry.
    client.wait(client.enqueue("other_work"), 30)
    failing = {"code": "result = queued.fail('No', retry=True)"}
    retried = client.enqueue("other_work", failing, expires="1s")
    app.until(lambda: client.get(retried).history, "the first attempt")
    client.wait(client.enqueue("work"), 30)
    running = client.enqueue("work", {"gate": "gate"}, expires="1s")
    unstarted = [
        client.enqueue("work", delay="1h", expires="100ms"),
        client.enqueue("work", after=[running], expires="100ms"),
        client.enqueue("echo", expires="100ms"),
        client.enqueue("unserved", expires=PAST),
    ]
    dependant = client.enqueue("work", after=unstarted[:1])
    assert {client.wait(each, 30).message for each in unstarted} == {
        "The job expired before it could start."
    }
    assert client.wait(dependant, 30).state == "cancelled"
    assert "expired while it waited for another attempt" in client.wait(retried, 30).message
    app.open_gate()
    assert client.wait(running, 30).state == "completed"


def test_a_job_that_expires_while_its_worker_loads_does_not_start(app, client, sql):
    shutil.copy(Path(__file__).parents[1] / "support/gated_import.py", app.folder)
    app.open_gate("imports")
    app.run(toml='[handlers.late]\ncall = "gated_import:work"\n')
    client.enqueue("late", {"gate": "gate"})
    app.wait_for_trace("start")
    (app.folder / "imports").unlink()
    late = client.enqueue_many("late", [{}] * 20, expires="300ms")
    query = "select expires_at < now() from queued.jobs where id = %s"
    app.until(lambda: sql(query, late[0])[0][0], "the expiry")
    app.open_gate("imports")
    app.open_gate()
    jobs = [client.wait(each, 30) for each in late]
    assert {job.state for job in jobs if not app.trace(id=job.id)} == {"cancelled"}
    assert all(job.finished_at < job.expires_at for job in jobs if app.trace(id=job.id))


def test_a_claim_leaves_out_expired_jobs_that_are_not_cancelled_yet(client):
    perform = client.session.perform
    fresh = client.enqueue("work")
    expired = client.enqueue("work", expires=PAST)
    daemon = leases.DaemonInfo("h", 1, "i", timedelta(hours=1), {}, {}, {}, {})
    perform(leases.register(1, daemon, LATEST))
    quotas = [claims.HandlerQuota("work", may_prefetch=True, max_attempts=3, at_most_once=False)]
    [result], _ = perform(
        claims.claim(1, 0, [claims.ClaimRequest("q", 9, 9, quotas, claims.ScanState())])
    )
    assert result.jobs.ids == [fresh]
    assert [wait.reason for wait in perform(waits_for(expired))] == ["expired"]


def test_keys_retries_and_time_travel(client):
    perform = client.session.perform
    expired = client.enqueue("work", unique_key="k", expires=PAST.isoformat())
    fresh = client.enqueue("work", unique_key="k", expires="1h")
    assert fresh != expired
    client.cancel(fresh)
    client.retry(fresh)
    assert client.jobs()[0].expires_at == client.get(fresh).expires_at
    assert perform(maintenance.cancel_expired(10)) == {"work": 1}
    assert perform(maintenance.cancel_expired(10)) == {}
    perform(time_travel.advance(timedelta(hours=1)))
    assert perform(maintenance.cancel_expired(10)) == {"work": 1}
    client.retry(expired)
    assert (client.jobs()[0].state, client.jobs()[0].expires_at) == ("pending", None)


def test_sql_and_python_accept_the_same_durations(client, sql):
    for option in ("expires", "max_delay"):
        enqueue = f"select queued.enqueue('work', debounce_key => 'k', {option} => %s::interval)"
        job_id = client.enqueue("work", debounce_key="k", **{option: "100 years"})
        assert sql(enqueue, "100 years") == [(job_id,)]
        with pytest.raises(InvalidValue, match="100 years"):
            client.enqueue("work", debounce_key="k", **{option: "100 years 1 second"})
        for refused in ("100 years 1 second", "-1 second"):
            with pytest.raises(psycopg.errors.InvalidParameterValue, match="zero to 100 years"):
                sql(enqueue, refused)
