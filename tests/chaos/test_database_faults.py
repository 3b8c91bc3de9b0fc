"""A live daemon whose database is restored, refuses its password, or rejects one outcome."""

import re
import subprocess
from contextlib import suppress
from itertools import pairwise

import psycopg
from psycopg.conninfo import make_conninfo

from queued.devdb import PrivatePostgres
from queued.devdb.programs import find_programs
from tests.support.app import App
from tests.support.processes import is_dead

SCHEDULE = '[schedules.tick]\nhandler = "echo"\nevery = "1s"'


def test_a_daemon_stops_its_jobs_and_waits_during_a_restore(app, client, dsn, sql, tmp_path):
    def run(program, *arguments):
        subprocess.run([find_programs() / program, "-d", dsn, *arguments], check=True)

    def ticks():
        return sql("select id from queued.jobs where name = 'echo' order by id")

    def drop_schema():
        # One statement locks every table, so it can deadlock with one of the daemon's.
        with suppress(psycopg.errors.DeadlockDetected):
            sql("drop schema queued cascade")
            return True

    daemon = app.run("work", "echo", toml=SCHEDULE, daemon='stale_after = "5s"')
    job_id = client.enqueue("work", {"gate": "gate"})
    first = app.wait_for_trace("start")
    daemon.wait_for("schedule.fired")
    run("pg_dump", "-Fc", "-f", dump := tmp_path / "dump")

    run("pg_restore", "--clean", dump)
    daemon.wait_for("daemon.lease_lost")
    app.until(lambda: is_dead(first["pid"]))
    second = app.wait_for_trace("start", 2)

    # The same again, but held before the indexes and constraints are created.
    app.until(drop_schema)
    run("pg_restore", "--section=pre-data", "--section=data", dump)
    restored = ticks()
    app.until(lambda: is_dead(second["pid"]))
    app.until(lambda: "is incomplete" in daemon.events("database.lost")[-1]["error"])
    assert ticks() == restored
    run("pg_restore", "--section=post-data", dump)

    app.open_gate()
    assert client.wait(job_id, 30).state == "completed"
    app.until(lambda: len(ticks()) > len(restored))
    assert app.cli("doctor").returncode == 0


def test_a_daemon_with_a_wrong_password_backs_off_and_recovers(tmp_path):
    log = tmp_path / "postgres" / "postgres.log"
    settings = {"fsync": "off", "log_line_prefix": "%n"}

    def refused_at():
        found = re.findall(r"^([\d.]+)FATAL: +password authentication", log.read_text(), re.M)
        return list(map(float, found))

    with PrivatePostgres(log.parent, settings) as server:
        with psycopg.connect(server.dsn, autocommit=True) as admin:
            admin.execute("create role app login superuser password 'right'")
        hba = "local all app scram-sha-256\nlocal all all trust\n"
        (server.data_dir / "pg_hba.conf").write_text(hba)
        server.stop()
        server.start()
        with App(tmp_path / "app", make_conninfo(server.dsn, user="app", password="wrong")) as app:
            daemon = app.run("echo")
            app.until(lambda: len(refused_at()) >= 12)
            gaps_s = [later - earlier for earlier, later in pairwise(refused_at()[9:12])]
            assert gaps_s[0] > 0.9
            assert gaps_s[1] > 1.9
            with psycopg.connect(server.dsn, autocommit=True) as admin:
                admin.execute("alter role app password 'wrong'")
            daemon.wait_for("database.restored")


def test_an_outcome_that_a_constraint_rejects_does_not_block_the_others(app, client, sql):
    ids = client.enqueue_many("echo", range(300))
    rejected = ids.pop(100)
    sql(f"alter table queued.outcome add constraint picky check (id <> {rejected})")
    daemon = app.run("echo")
    daemon.wait_for("job.outcome_unstorable", job_id=rejected)
    ids.append(client.enqueue("echo"))
    assert {client.wait(job_id, 30).state for job_id in ids} == {"completed"}
    assert client.get(rejected).state == "running"
    sql("alter table queued.outcome drop constraint picky")
    job = client.wait(rejected, 30)
    assert (job.state, job.attempts, job.result) == ("completed", 1, 100)
