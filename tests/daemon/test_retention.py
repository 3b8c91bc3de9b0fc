"""Which retention a daemon applies when its config sets none."""

import shutil
import signal
from pathlib import Path

import psycopg

from tests.support.app import App
from tests.support.released import Released

TASKS = Path(__file__).parents[1] / "support" / "container_tasks.py"


def finish_old_jobs(app, env=None):
    """Adds a job in each final state, and makes all finished jobs 40 days old."""
    with psycopg.connect(app.dsn, autocommit=True) as connection:
        connection.execute(
            "select queued.enqueue('echo'), queued.cancel(queued.enqueue('echo')),"
            """ queued.enqueue('work', '{"code": "1/0"}')"""
        )
        assert app.cli("run", "--once", env=env).returncode == 0
        connection.execute("update queued.job set created_at = now() - interval '40 days'")
        connection.execute("update queued.outcome set finished_at = now() - interval '40 days'")


def jobs(app):
    with psycopg.connect(app.dsn) as connection:
        return dict(connection.execute("select id, state::text from queued.jobs"))


def sweep(app, retention=""):
    """Runs a daemon with this [retention], and returns the jobs that are left."""
    app.configure("echo", "work", toml=f"[retention]\n{retention}")
    assert app.cli("run", "--once").returncode == 0
    return jobs(app)


def test_a_daemon_with_no_config_keeps_what_a_config_has_asked_to_keep(app, tmp_path):
    app.configure("echo", "work", toml='[retention]\ncompleted = "forever"\nfailed = "60d"')
    finish_old_jobs(app)
    with App(tmp_path / "other", app.dsn) as other:
        shutil.copy(TASKS, other.folder / "other.py")
        env = {"QUEUED_DSN": app.dsn, "STATE_DIRECTORY": str(other.folder / "state")}
        daemon = other.start("--tasks", "other", "--once", env=env)
        assert daemon.wait() == 0
    assert sorted(jobs(app).values()) == ["completed", "failed"]
    followed = {e["state"]: e["kept"] for e in daemon.events("retention.inherited")}
    assert followed == {"completed": "forever", "failed": "60d"}
    assert list(sweep(app, 'failed = "30d"').values()) == ["completed"]
    assert sweep(app, 'completed = "7d"') == {}


def test_a_reload_stores_its_retention_and_each_sweep_stores_it_again(app, sql):
    stored = "select kept::text from queued.retention where state = 'failed'"
    daemon = app.run("echo")
    app.configure("echo", toml='[retention]\nfailed = "forever"\ncompleted = "1s"')
    daemon.signal(signal.SIGHUP)
    app.until(lambda: sql(stored) == [(None,)])
    sql("update queued.retention set kept = '1 day' where state = 'failed'")  # as another daemon
    app.until(lambda: sql(stored) == [(None,)])


def test_jobs_from_before_the_upgrade_are_kept_until_a_retention_is_set(tmp_path, empty_dsn):
    (tmp_path / "release").mkdir()
    release = Released(tmp_path / "release", version=2)
    with App(tmp_path / "app", empty_dsn) as app:
        app.configure("echo", "work", toml='[retention]\ncompleted = "forever"')
        assert app.cli("migrate", env=release.env).returncode == 0
        finish_old_jobs(app, release.env)
        before = jobs(app)
        assert app.cli("migrate").returncode == 0
        assert len(before) == 3 and sweep(app) == before
        finish_old_jobs(app)
        assert len(jobs(app)) == 6 and sweep(app) == before
        assert sorted(sweep(app, 'failed = "30d"').values()) == ["cancelled", "completed"]
