"""202 means stored, and a 503 says whether the job may have been."""

from contextlib import contextmanager

from psycopg.conninfo import make_conninfo

from tests.support.database import install_schema
from tests.web.server import Server


@contextmanager
def on_insert(sql, statement):
    sql(f"""create function sabotage() returns trigger language plpgsql as
        $$ begin {statement}; return new; end $$;
        create trigger sabotage after insert on queued.job
        for each row execute function sabotage()""")
    try:
        yield
    finally:
        sql("drop function sabotage cascade")


def test_a_full_disk_is_a_503_that_stored_nothing(ana, sql, client):
    with on_insert(sql, "raise disk_full"):
        response = ana.post("/api/jobs", json={"name": "work"})
    assert (response.status_code, response.json()["maybe_stored"]) == (503, False)
    assert client.jobs() == []


def test_a_connection_lost_during_the_write_is_a_503_that_may_have_stored(ana, sql):
    with on_insert(sql, "perform pg_terminate_backend(pg_backend_pid()), pg_sleep(30)"):
        response = ana.post("/api/jobs", json={"name": "work"})
    assert (response.status_code, response.json()["maybe_stored"]) == (503, True)
    assert "may have been stored" in response.json()["error"]


def test_a_stored_job_that_cannot_be_read_back_is_still_accepted(ana, sql, client):
    sql("alter view queued.jobs rename to away")
    try:
        response = ana.post("/api/jobs", json={"name": "work"})
    finally:
        sql("alter view queued.away rename to jobs")
    assert (response.status_code, response.json()) == (202, {"id": client.jobs()[0].id})


def test_it_starts_without_its_database_and_tells_why_only_to_its_log(empty_dsn, sql):
    dsn = make_conninfo(empty_dsn, user="marker")
    with Server(dsn) as server:
        for path in ("/healthz", "/metrics", "/api/jobs", "/"):
            response = server.caller("any").get(path)
            assert response.status_code == 503 and "marker" not in response.text
        assert "marker" in server.process.wait_for("web.unavailable")["error"]
        sql("create role marker login superuser")
        assert server.anyone.get("/healthz").status_code == 503
        install_schema(empty_dsn)
        assert server.anyone.get("/healthz").json() == {"status": "ok"}
