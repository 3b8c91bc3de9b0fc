"""What administrators do to the database while daemons are at work."""

from datetime import datetime, timedelta

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import queued
from queued.devdb import PrivatePostgres
from tests.support.app import App
from tests.support.stages import make_pending

GATED = {"gate": "gate"}


def test_an_outcome_from_before_a_restore_is_not_taken_for_a_new_jobs(app, client, sql):
    daemon = app.run("work")
    old_id = client.enqueue("work", {**GATED, "code": "result = 'old'"})
    app.wait_for_trace("start")
    sql("truncate queued.job, queued.claimed restart identity")
    sql("alter sequence queued.claim_token restart")
    assert client.enqueue("work", {"gate": "second", "code": "result = 'new'"}) == old_id
    app.wait_for_trace("start", 2)
    app.open_gate()
    daemon.wait_for("job.outcome_refused")
    app.open_gate("second")
    assert client.wait(old_id, 30).result == "new"


def test_a_running_job_cannot_be_set_back_by_hand(app, client, sql):
    app.run("work")
    job_id = client.enqueue("work", GATED)
    app.wait_for_trace("start")
    with pytest.raises(psycopg.errors.CheckViolation, match="queued cancel --force"):
        make_pending(sql, job_id)
    app.open_gate()
    assert client.wait(job_id, 30).state == "completed"


def set_default(sql, dsn, setting):
    sql(f"alter database {conninfo_to_dict(dsn)['dbname']} set {setting}")


def test_heartbeats_that_wait_for_a_lock_do_not_use_up_connections(app, sql, dsn):
    daemon = app.run("work", daemon='stale_after = "3s"')
    blocked = (
        "select pid from pg_stat_activity"
        " where datname = current_database() and wait_event_type = 'Lock'"
    )
    with psycopg.connect(dsn) as administrator:
        administrator.execute("lock table queued.daemon")
        first = set(app.until(lambda: sql(blocked)))
        daemon.wait_for("database.lost")
        app.until(lambda: first.isdisjoint(sql(blocked)), "the abandoned backends to end")
    daemon.wait_for("database.restored")


def test_idle_session_timeout_is_no_outage(app, client, sql, dsn):
    set_default(sql, dsn, "idle_session_timeout = '1s'")
    daemon = app.run("work")
    client.enqueue("work", {"seconds": 2.5})
    daemon.wait_for("job.completed")
    assert not daemon.events("database.lost")


def test_status_reads_times_whatever_the_databases_date_style(app, sql, dsn):
    set_default(sql, dsn, "datestyle = German")
    app.run("work")
    status = app.cli("status")
    assert (status.returncode, status.stderr) == (0, "")


def test_a_database_that_is_not_utf8_ends_the_start(app, sql, dsn):
    name = f"{conninfo_to_dict(dsn)['dbname']}_latin1"
    sql(f"create database {name} template template0 encoding 'LATIN1' locale 'C'")
    app.dsn = make_conninfo(dsn, dbname=name)
    app.configure("work")
    daemon = app.start(ready=False)
    assert daemon.wait() != 0
    assert "--encoding=UTF8" in daemon.story()


def test_the_row_of_a_dead_daemon_cannot_be_deleted_from_under_its_jobs(app, client, sql):
    daemon = app.run("work")
    job_id = client.enqueue("work", GATED)
    app.wait_for_trace("start")
    daemon.kill()
    with pytest.raises(psycopg.errors.RestrictViolation, match="holds jobs"):
        sql("delete from queued.daemon")
    app.open_gate()
    app.start()
    assert client.wait(job_id, 30).state == "completed"


def test_a_pass_that_keeps_failing_backs_off_and_then_recovers(app, client, sql):
    daemon = app.run("work")
    sql("alter table queued.claimed add constraint still check (false)")
    job_id = client.enqueue("work")
    times = [daemon.wait_for("database.error", count)["timestamp"] for count in (6, 7)]
    earlier, later = map(datetime.fromisoformat, times)
    assert later - earlier > timedelta(seconds=1)
    sql("alter table queued.claimed drop constraint still")
    assert client.wait(job_id, 30).attempts == 1


def test_a_new_output_column_of_claim_does_not_disturb_a_running_daemon(app, client, sql):
    daemon = app.run("echo")
    for _ in range(10):  # By now the statement is prepared.
        client.wait(client.enqueue("echo"), 30)
    [[old]] = sql("select pg_get_functiondef('queued.claim'::regproc)")
    new = old.replace("OUT token", "OUT added text, OUT token")
    assert new != old
    sql(f"drop function queued.claim; {new}")
    assert client.wait(client.enqueue("echo", 7), 30).result == 7
    assert "cached plan" not in "".join(daemon.lines)


def test_a_two_phase_transaction_can_enqueue_while_a_daemon_is_idle(tmp_path):
    settings = {"fsync": "off", "max_prepared_transactions": "2"}
    with (
        PrivatePostgres(tmp_path / "postgres", settings) as server,
        App(tmp_path / "app", server.dsn) as app,
        queued.Client(server.dsn) as client,
        psycopg.connect(server.dsn, autocommit=True) as listener,
        psycopg.connect(server.dsn) as connection,
    ):
        app.run("echo")
        is_idle = "select last_value > date_part('epoch', now()) * 1000 from queued.notify_until"
        app.until(lambda: listener.execute(is_idle).fetchone()[0], "the daemon to listen")
        connection.tpc_begin("two-phase")
        job_id = client.enqueue("echo", connection=connection)
        connection.tpc_prepare()
        connection.tpc_commit()
        assert client.wait(job_id, 30).state == "completed"

        # An ordinary transaction on such a server still wakes the daemons.
        listener.execute('''listen """queued"".wake"''')
        client.enqueue("ordinary")
        assert "ordinary" in (notice.payload for notice in listener.notifies(timeout=10))
        assert listener.execute("select from queued.deferred_wake").fetchall() == []
