"""The fixtures that Celery's tests ask for, with a daemon in place of Celery's worker.

Each test process has a PostgreSQL, a daemon and a Redis of its own, so they can run in parallel.
"""

import os
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import psycopg
import pytest
from celery.contrib.testing.manager import Manager

from tests import conftest
from tests.celery_suite.exceptions import EXPECTED_FAILURES
from tests.celery_suite.notepad import load_tasks, serving
from tests.celery_suite.settings import SETTINGS
from tests.support.app import App
from tests.support.waiting import eventually

postgres = conftest.postgres


def pytest_configure():
    conftest.pytest_configure()
    os.environ["TEST_BACKEND"] = SETTINGS["result_backend"]
    sys.modules["pytest_subtests"] = pytest  # Celery 5.3 imports it, and pytest now includes it.
    load_tasks()


def pytest_collection_modifyitems(config, items):
    for item in items:
        # Celery gives some tests a limit of their own, which is too short for a busy machine.
        item.add_marker(pytest.mark.timeout(config.option.timeout), append=False)
        if reason := EXPECTED_FAILURES.get(name_of(item)):
            item.add_marker(pytest.mark.xfail(reason=reason, strict=True), append=False)


def name_of(item):
    return f"{item.parent.name}::{item.originalname}"


class PassesForRedis(str):
    """The name of our backend. Many tests skip unless that name starts with "redis"."""

    def startswith(self, prefix):
        return "redis".startswith(prefix) or super().startswith(prefix)


class DaemonManager(Manager):
    """Asks the daemon and its database what Celery's manager asks a worker."""

    def __init__(self, app, daemon):
        super().__init__(app)
        self.daemon = daemon

    def inspect(self, timeout=None):
        return self

    def ping(self):
        return {"queued": {"ok": "pong"}} if self.daemon.process.poll() is None else None

    def wait_until_idle(self):
        """One test sends a task that nobody serves, so it looks only at the application's."""
        busy = (
            "select from queued.jobs"
            " where state in ('running', 'pending') and run_at <= now() and name = any(%s)"
        )
        names = [*self.app.tasks, "celery.finish_task"]
        with psycopg.connect(os.environ["QUEUED_DSN"], autocommit=True) as connection:
            eventually(
                lambda: not connection.execute(busy, [names]).rowcount,
                "an idle daemon",
                story=self.daemon.story,
                timeout=120,
            )


@pytest.fixture(scope="session")
def notepad(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("redis")) as connection:
        yield connection


@pytest.fixture(scope="session")
def celery_config(postgres):
    os.environ["QUEUED_DSN"] = postgres.dsn
    return SETTINGS | {"result_backend": PassesForRedis(SETTINGS["result_backend"])}


@pytest.fixture(scope="session")
def celery_session_worker(celery_session_app, postgres, notepad, tmp_path_factory):
    """Like the worker that it replaces, it runs one task at a time. Some tests count on that."""
    with App(tmp_path_factory.mktemp("daemon"), postgres.dsn) as host:
        host.write("queued.toml", 'daemon.state_dir = "state"')
        yield host.start("--celery", "tests.celery_suite.application:app", "--concurrency", 1)


@pytest.fixture
def app(celery_app):
    celery_app.set_current()
    celery_app.set_default()
    return celery_app


@pytest.fixture
def subtests():
    """A part that fails ends its test, so that each test has one outcome."""
    return SimpleNamespace(test=lambda *_, **__: nullcontext())


@pytest.fixture
def manager(daemon_manager):
    return daemon_manager


@pytest.fixture(autouse=True)
def daemon_manager(app, celery_session_worker, notepad):
    """Leaves nothing of one test for the next, and shows the daemon's log if the test fails."""
    manager = DaemonManager(app, celery_session_worker)
    first_line = len(celery_session_worker.lines)
    yield manager
    manager.wait_until_idle()
    notepad.flushall()
    print(*celery_session_worker.lines[first_line:], sep="")
