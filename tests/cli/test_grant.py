import uuid

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import queued


@pytest.fixture
def role(shell):
    name = f"Queued.app {uuid.uuid4().hex}"
    shell.sql(f'create role "{name}" login')
    return name


def test_a_granted_role_enqueues_reads_waits_and_cancels(shell, role):
    dsn = make_conninfo(shell.dsn, user=role)
    with queued.Client(dsn) as app, psycopg.connect(dsn, autocommit=True) as connection:
        with pytest.raises(queued.DatabaseError, match="queued grant"):
            app.enqueue("ok")
        shell.ok(f"grant '{role}'")
        done = app.enqueue("ok", 5, unique_key="k")
        shell.ok("run --once")
        assert app.wait(done, 30).result == 5
        assert app.cancel(app.enqueue("ok", after=[done])).cancel_requested_by == role
        [by_sql] = connection.execute("select queued.enqueue('ok', '{}')").fetchone()
        assert [job.id for job in app.jobs(name="ok", since="1h", state="pending")] == [by_sql]
        assert app.jobs(state="running") == []
        assert "pending" in shell.ok(f"show {by_sql}", env={"QUEUED_DSN": dsn})
        assert connection.execute("select queued.cancel(%s)", [by_sql]).fetchone() == (True,)


def test_a_granted_role_reaches_no_diagnostics_and_no_table(shell, role):
    shell.ok(f"grant '{role}'")
    failed = shell.client.enqueue("boom", "secret")
    shell.ok("run --once")
    dsn = make_conninfo(shell.dsn, user=role)
    with queued.Client(dsn) as app, psycopg.connect(dsn, autocommit=True) as connection:
        job = app.get(failed)
        assert (job.state, job.last_error, job.history) == ("failed", None, None)
        with pytest.raises(queued.DatabaseError, match="may not"):
            app.jobs(error="secret")
        for sql in (
            "select * from queued.attempt",
            "select * from queued.job_output",
            "delete from queued.job",
            "delete from queued.pending",
            "select * from queued.pending_waits",
            f"select queued.purge('{{{failed}}}')",
            "select queued.grant_to(current_user::text)",
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                connection.execute(sql)


def test_a_role_that_does_not_exist_is_named(shell):
    assert "no database role public" in shell.fails("grant public", 2)


def test_a_granted_roles_own_cast_runs_with_its_own_rights(shell, role):
    shell.ok(f"grant '{role}'")
    with psycopg.connect(shell.dsn, user=role, autocommit=True) as connection:
        connection.execute(
            "create type pg_temp.mine as (n int);"
            "create function pg_temp.who(pg_temp.mine) returns text language sql"
            " as 'select to_json(current_user::text)::text';"
            "create cast (pg_temp.mine as text) with function pg_temp.who(pg_temp.mine)"
        )
        [job_id] = connection.execute(
            "select queued.enqueue('ok', row(1)::pg_temp.mine)"
        ).fetchone()
    assert shell.client.get(job_id).payload == role


def test_no_function_lets_a_caller_choose_the_types_that_the_owner_uses(sql):
    functions = "select proname from pg_proc where pronamespace = 'queued'::regnamespace and "
    assert sql(functions + "prosecdef")
    unpinned = "not coalesce('search_path=pg_catalog, pg_temp' = any(proconfig), false)"
    is_public = "has_function_privilege('public', oid, 'execute')"
    for unsafe in (
        f"prosecdef and {unpinned}",
        "prosecdef and exists (select from pg_type where oid = any(proargtypes) and typtype = 'p')",
        f"{is_public} and (prosecdef or prosrc ~ 'declare' and {unpinned})",
    ):
        assert sql(functions + unsafe) == []
