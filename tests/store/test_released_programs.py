"""What producers, readers and daemons of either release see during and after the upgrade."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import queued
from queued.store.admin.migrate import LATEST, migrate
from queued.store.driver.session import drive
from tests.store.test_upgrades import new_role, run
from tests.support.database import install_schema
from tests.support.waiting import eventually

JOBS = "select row_to_json(j)::text from queued.jobs j order by id"
VERSION = "select max(version) from queued.migration"


def upgrade(dsn, step, action):
    """Migrates, and calls `action` with the migration's connection just before this step."""
    with queued.Client(dsn) as client, client.session.connection() as connection:
        drive(migrate("queued", lambda line: step in line and action(connection)), connection.run)


def wait_for_blocked(dsn, count):
    query = "select from pg_stat_activity where datname = current_database()"
    eventually(lambda: len(run(dsn, f"{query} and wait_event_type = 'Lock'")) == count)


def test_producers_and_readers_wait_for_the_upgrade_and_succeed(old_app, released):
    dsn = old_app.dsn
    role = new_role(dsn)
    run(dsn, f"select queued.grant_to('{role}')")
    run(dsn, "select queued.enqueue('old', unique_key => n::text) from generate_series(1, 3) n")
    as_role = make_conninfo(dsn, user=role)

    def old_client(call):
        code = f"import queued; print(queued.Client({as_role!r}).{call})"
        command = [sys.executable, "-c", code]
        return subprocess.check_output(command, cwd=released.folder, text=True).strip()

    def new_client():
        with queued.Client(as_role) as client:
            return client.enqueue("new")

    calls = [
        (run, as_role, "select queued.enqueue('new') > 3 from generate_series(1, 2)"),
        (run, as_role, "select queued.enqueue('old', unique_key => '1')"),
        (run, as_role, "select queued.cancel(2)"),
        (run, as_role, "select name from queued.jobs where id = 1"),
        (old_client, "enqueue('new', after=[1]) > 3"),
        (old_client, "get(1).name"),
        (lambda: new_client() > 3,),
    ]
    with ThreadPoolExecutor(len(calls)) as threads:
        waiting = []

        def call_all(_):
            waiting.extend(threads.submit(*call) for call in calls)
            wait_for_blocked(dsn, len(calls))

        upgrade(dsn, "live jobs", call_all)
    answers = [each.result() for each in waiting]
    assert answers == [[(True,)] * 2, [(1,)], [(True,)], [("old",)], "True", "old", True]
    old_client("cancel(3)")
    assert run(
        dsn, "select name, state::text, count(*) from queued.jobs group by 1, 2 order by 3"
    ) == [
        ("old", "pending", 1),
        ("old", "cancelled", 2),
        ("new", "pending", 4),
    ]


def test_producers_that_never_pause_lose_nothing(old_app):
    is_done = False

    def produce(level):
        ids = []
        with psycopg.connect(old_app.dsn, autocommit=True) as connection:
            connection.execute(f"set default_transaction_isolation = '{level}'")
            while not is_done:
                ids += connection.execute("select queued.enqueue('a')").fetchall()
        return ids

    with ThreadPoolExecutor() as threads:
        producers = [
            threads.submit(produce, level) for level in ("read committed", "repeatable read")
        ]
        try:
            eventually(lambda: run(old_app.dsn, "select from queued.jobs limit 1"))
            assert install_schema(old_app.dsn) == 1
        finally:
            is_done = True
    ids = sorted(row for producer in producers for row in producer.result())
    assert run(old_app.dsn, "select id from queued.jobs order by id") == ids


def test_a_snapshot_from_before_the_upgrade_enqueues_and_is_never_misled(old_app):
    dsn = old_app.dsn
    run(dsn, "select queued.enqueue('a', unique_key => 'k')")
    with psycopg.connect(dsn) as old:
        old.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        upgrade(dsn, "live jobs", lambda _: old.execute("select 1"))
        for call in (
            "cancel(1)",
            "enqueue('a', after => '{1}')",
            "enqueue('a', unique_key => 'k')",
        ):
            with pytest.raises(psycopg.errors.SerializationFailure), old.transaction():
                old.execute(f"select queued.{call}")
        old.execute("select queued.enqueue('b')")
    assert run(dsn, "select name from queued.jobs order by id") == [("a",), ("b",)]


def test_the_upgrade_gives_way_to_a_transaction_that_has_read_jobs(old_app):
    with psycopg.connect(old_app.dsn) as reader:
        reader.execute("select from queued.jobs")

        def go_on(_):
            reader.execute("select queued.enqueue('a')")
            reader.commit()

        upgrade(old_app.dsn, "Waiting for a transaction", go_on)
    assert run(old_app.dsn, f"select name, ({VERSION}) from queued.jobs") == [("a", LATEST)]


@pytest.mark.parametrize("step", ["indexes", "new functions"])
def test_an_interrupted_upgrade_leaves_schema_1_working(old_app, released, step):
    dsn = old_app.dsn
    run(dsn, "select queued.enqueue('work'), queued.cancel(queued.enqueue('work'))")
    before = run(dsn, JOBS)

    def cut(connection):
        run(dsn, f"select pg_terminate_backend({connection.info.backend_pid}, 10000)")

    with pytest.raises(queued.DatabaseUnavailable):
        upgrade(dsn, step, cut)
    assert (run(dsn, VERSION), run(dsn, JOBS)) == ([(1,)], before)
    run(dsn, "select queued.enqueue('work'), queued.cancel(queued.enqueue('work'))")
    assert old_app.cli("run", "--once", env=released.env).returncode == 0
    assert install_schema(dsn) == 1
    states = run(dsn, "select state::text from queued.jobs order by id")
    assert states == [("completed",), ("cancelled",)] * 2


def test_a_reused_id_stops_the_upgrade_until_the_printed_fix_is_run(old_app):
    run(old_app.dsn, "select queued.cancel(queued.enqueue('older'))")
    run(old_app.dsn, "alter sequence queued.live_id_seq restart; select queued.enqueue('newer')")
    with pytest.raises(queued.SchemaError, match="ids of finished ones .1 in all") as refusal:
        install_schema(old_app.dsn)
    run(old_app.dsn, str(refusal.value).partition("again: ")[2])
    assert install_schema(old_app.dsn) == 1
    assert run(old_app.dsn, "select name from queued.jobs") == [("newer",)]


def test_a_released_daemon_says_what_to_upgrade_and_its_job_runs_again(old_app, released):
    app = old_app
    app.configure("work", daemon='stale_after = "4s"')
    old = app.start(env=released.env)
    run(app.dsn, """select queued.enqueue('work', '{"gate": "gate"}')""")
    app.wait_for_trace("start")
    install_schema(app.dsn)
    advice = "Upgrade queued on this host"
    app.until(lambda: any(advice in seen["error"] for seen in old.events("database.lost")))
    for command in ("run", "migrate"):
        refused = app.cli(command, env=released.env)
        assert refused.returncode != 0
        assert advice in refused.stdout + refused.stderr
    app.start()
    app.wait_for_trace("start", attempt=2)
    app.open_gate()
    app.until(lambda: run(app.dsn, "select from queued.jobs where state = 'completed'"))
    assert [seen["attempt"] for seen in app.trace("end")] == [2]


@pytest.mark.parametrize("is_old_program", [True, False])
def test_commands_of_the_other_release_work_or_say_to_migrate(old_app, released, is_old_program):
    if is_old_program:
        install_schema(old_app.dsn)
    env = released.env if is_old_program else {}
    for command in ("enqueue work {}", "cancel 1", "retry 1", "jobs", "show 1", "status", "run"):
        done = old_app.cli(*command.split(), env=env)
        said = done.stdout + done.stderr
        print(command, done.returncode, said)
        if command.startswith(("enqueue", "cancel")):
            assert done.returncode == 0
        elif done.returncode:
            assert "`queued migrate`" in said or "Upgrade queued" in said
