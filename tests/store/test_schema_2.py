"""The release with schema 2 fills a database, and this one upgrades it."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg.conninfo import make_conninfo

from tests.store.test_integrity import damage, dump, restore
from tests.store.test_released_programs import upgrade, wait_for_blocked
from tests.store.test_upgrades import FUNCTIONS, MANIFEST, new_role, run
from tests.support.app import App
from tests.support.database import install_schema
from tests.support.released import Released

JOBS = """select id, name, state::text, payload::text, attempts, run_at, unique_key, serial_key,
    debounce_key, group_key, after, retry_of, history::text from queued.jobs order by id"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return Released(tmp_path_factory.mktemp("release"), version=2)


def call_old_client(release, dsn, *calls):
    """Returns what the calls, made on the release's Client, printed."""
    lines = [f"import queued; client = queued.Client({dsn!r})"]
    lines += [f"print(client.{call})" for call in calls]
    command = [sys.executable, "-c", "\n".join(lines)]
    return subprocess.check_output(command, cwd=release.folder, text=True).split()


def test_the_upgrade_repairs_the_schema_and_keeps_every_job(tmp_path, empty_dsn, dsn, release):
    with App(tmp_path / "app", empty_dsn) as app:
        app.configure("echo")
        assert app.cli("migrate", env=release.env).returncode == 0
        call_old_client(release, empty_dsn, "enqueue('echo')")
        assert app.cli("run", "--once", env=release.env).returncode == 0
        call_old_client(
            release,
            empty_dsn,
            "cancel(client.enqueue('echo'))",
            "retry(2)",
            "enqueue('echo', after=[1, 3], group_key='g')",
            "enqueue('echo', unique_key='u')",
            "enqueue_many('echo', [1, 2], serial_key='s')",
            "enqueue('echo', 'older', debounce_key='d', delay='10ms')",
            "enqueue('echo', 'newer', debounce_key='d', delay='10ms')",
        )
        before = run(empty_dsn, JOBS)
        run(empty_dsn, "drop index queued.job_owner; drop function queued.promote")

        assert install_schema(empty_dsn) == 2
        assert (damage(empty_dsn), run(empty_dsn, JOBS)) == ([], before)
        for query in (FUNCTIONS, MANIFEST):
            assert run(empty_dsn, query) == run(dsn, query)
        assert app.cli("run", "--once").returncode == 0
    assert [job[2] for job in run(empty_dsn, JOBS)] == [
        "completed",
        "cancelled",
        *["completed"] * 6,
    ]


def test_its_producers_wait_for_the_upgrade_and_go_on_after_it(empty_dsn, release):
    run(empty_dsn, release.schema)
    role = new_role(empty_dsn)
    run(empty_dsn, f"select queued.grant_to('{role}'), queued.enqueue('old', unique_key => 'u')")
    run(empty_dsn, "select queued.enqueue('old')")
    as_role = make_conninfo(empty_dsn, user=role)
    calls = [
        (run, as_role, "select queued.enqueue('old', unique_key => 'u')"),
        (run, as_role, "select queued.enqueue('new', debounce_key => 'd', delay => '1h') > 2"),
        (run, as_role, "select queued.cancel(2)"),
        (run, as_role, "select name from queued.jobs where id = 1"),
        (call_old_client, release, as_role, "enqueue('new', after=[1]) > 2"),
    ]
    with ThreadPoolExecutor(len(calls)) as threads:
        waiting = []

        def call_all(_):
            waiting.extend(threads.submit(*call) for call in calls)
            wait_for_blocked(empty_dsn, len(calls))

        upgrade(empty_dsn, "new functions", call_all)
    assert [each.result() for each in waiting] == [
        [(1,)],
        [(True,)],
        [(True,)],
        [("old",)],
        ["True"],
    ]
    assert call_old_client(
        release,
        as_role,
        "get(client.enqueue('later', group_key='g', serial_key='s')).name",
        "enqueue_many('later', [1, 2], group_key='g').__len__()",
        "group('g').counts()['pending']",
        "group('g').cancel()",
    ) == ["later", "2", "3", "3"]


def test_its_backup_restored_over_a_later_schema_can_be_upgraded(dsn, empty_dsn, tmp_path, release):
    run(empty_dsn, release.schema)
    run(empty_dsn, "select queued.enqueue('in the backup')")
    run(dsn, "select queued.enqueue('replaced') from generate_series(1, 2)")
    manifest = run(dsn, MANIFEST)
    # It cannot drop the schema, which still holds the later objects, and reports that.
    restore(dump(empty_dsn, tmp_path / "dump"), dsn, "--clean", check=False)
    assert install_schema(dsn) == 2
    assert (damage(dsn), run(dsn, MANIFEST)) == ([], manifest)
    assert run(dsn, "select name from queued.job") == [("in the backup",)]
