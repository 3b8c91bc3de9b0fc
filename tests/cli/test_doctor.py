import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from queued.cli import COMMANDS
from tests.support.waiting import eventually


def examine(shell, status, **options):
    """What it found, as one text for each check that is not ok."""
    result = shell.run("doctor --json", **options)
    assert result.returncode == status, result.stdout + result.stderr
    found = {}
    for each in json.loads(result.stdout):
        if each["verdict"] != "ok":
            found[each["check"]] = f"{found.get(each['check'], '')}{each['summary']} {each['fix']}"
    return found


@pytest.fixture
def pooled_dsn(dsn):
    """Gives a DSN through PgBouncer, whose databases are named after their pool modes."""
    server = conninfo_to_dict(dsn)
    # It starts in the socket's folder, since its user may not pass through the ones above.
    target = f"host=/proc/self/cwd dbname={server['dbname']} user={server['user']}"
    owner = Path(server["host"]).stat()  # PgBouncer refuses root, as PostgreSQL does
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, owner.st_uid)
        ini = Path(folder, "pgbouncer.ini")
        ini.write_text(
            f"[databases]\ntransaction = {target} pool_mode=transaction\n"
            f"session = {target} pool_mode=session\n"
            f"[pgbouncer]\nunix_socket_dir = {folder}\nauth_type = any\ndefault_pool_size = 2\n"
        )
        ini.chmod(0o644)
        program = shutil.which("pgbouncer") or "/usr/sbin/pgbouncer"
        with subprocess.Popen([program, ini], user=owner.st_uid, cwd=server["host"]) as pooler:
            try:
                eventually(Path(folder, ".s.PGSQL.6432").exists, "PgBouncer's socket")
                yield lambda mode: make_conninfo(dsn, host=folder, port=6432, dbname=mode)
            finally:
                pooler.kill()


def test_a_working_queue_passes_with_warnings_about_durability(shell):
    database = conninfo_to_dict(shell.dsn)["dbname"]
    shell.sql(f"alter database {database} set synchronous_commit = off")
    with shell.started("run"):
        found = examine(shell, 0)
    assert found.keys() - {"vacuum"} == {"settings"}
    assert "fsync is off" in found["settings"] and "synchronous_commit is off" in found["settings"]


def test_it_finds_a_name_that_nobody_serves_and_a_pause(shell):
    shell.client.enqueue("lingre")
    shell.client.enqueue("\x1b[2Jwipe")
    with shell.started("run"):
        shell.ok("pause ok")
        result = shell.run("doctor")
    assert result.returncode == 1 and "\x1b" not in result.stdout
    assert 'Nobody serves "lingre" (1 pending): did you mean "linger"?' in result.stdout
    assert "Fix: Run `queued resume ok`" in result.stdout


def test_it_finds_a_silent_daemon(shell):
    with shell.popen("run") as daemon:
        assert any("daemon.ready" in line for line in daemon.stdout)
        daemon.kill()
    shell.sql("update queued.daemon set heartbeat_at = now() - interval '5 minutes'")
    found = examine(shell, 1)["daemons"]
    assert f"(pid {daemon.pid}) has been silent for 5" in found and "No daemon is running" in found


def test_broken_files_do_not_hide_the_state_of_the_database(shell):
    (shell.folder / "tasks.py").write_text("import not_installed\n")
    found = examine(shell, 78, env={"QUEUED_SCHEMA": "absent"})
    assert "not_installed" in found["handlers"] and "queued migrate" in found["schema"]

    shell.add_config("[log]\nlevle = 'info'\n")
    found = examine(shell, 78, env={"QUEUED_DSN": f"host={shell.folder} password=hunter22"})
    assert 'did you mean "level"' in found["config"] and "Cannot connect" in found["connection"]
    assert "hunter22" not in str(found)


def test_it_tells_a_pool_that_loses_wake_ups_from_one_that_does_not(shell, pooled_dsn):
    assert (
        "Notifications arrive"
        in shell.run("doctor", env={"QUEUED_DSN": pooled_dsn("session")}).stdout
    )
    found = examine(shell, 1, env={"QUEUED_DSN": pooled_dsn("transaction")})
    assert "not arriving" in found["wake-ups"] and "PgBouncer" in found["wake-ups"]


def test_it_names_the_transaction_that_holds_back_vacuum(shell):
    with psycopg.connect(shell.dsn, application_name="forgotten") as holder:
        holder.execute("select pg_current_xact_id()")
        assert "vacuum" not in examine(shell, 1)
        shell.sql(
            "do $$ begin for i in 1..10000 loop perform txid_current(); commit; end loop; end $$"
        )
        found = examine(shell, 1)["vacuum"]
        assert "forgotten" in found and f"pg_terminate_backend({holder.info.backend_pid})" in found


def test_the_manual_and_the_completion_follow_the_commands(shell):
    page = shell.ok("man")
    assert all(f".SS queued {name} " in page for name in COMMANDS)
    assert r"\-\-max\-attempts" in page
    assert all("_QUEUED_COMPLETE" in shell.ok(f"completion {name}") for name in ("bash", "fish"))


def test_it_names_a_damaged_schema_and_migrate_repairs_it(shell):
    shell.sql("drop index queued.pending_ready")
    found = examine(shell, 1)["schema"]
    assert "damaged: the index pending_ready is missing" in found and "queued migrate" in found
    assert "Repaired: the index pending_ready is missing." in shell.ok("migrate")
    assert "schema" not in examine(shell, 1)
