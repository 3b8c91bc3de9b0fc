"""Runs a project's jobs in its tests, on Django's test database."""

from __future__ import annotations

import os
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

from django.apps import apps

from queued.client.calls import MAX_LIMIT
from queued.django import project
from queued.errors import ConfigError, QueuedError
from queued.model.job import Job
from queued.model.values import checked_delay
from queued.store.admin.recreate import recreate
from queued.store.driver.session import drive
from queued.tasks.clients import sync_client
from queued.testing import inline


def reset() -> None:
    """Empties the test database's queue, which Django leaves alone between tests."""
    _require_test_database()
    session = sync_client(None).session
    with session.connection() as connection:
        drive(recreate(session.database.schema), connection.run)


def drain(timeout_s: float = 60, *, advance: timedelta | str = "0s") -> list[Job]:
    """Runs all that is due in this process, retries included. It returns all jobs, oldest first.

    `advance` also runs what falls due within that time, without waiting for it.
    """
    _require_test_database()
    client, period = sync_client(None), checked_delay(advance, "advance")
    config = Path(os.environ.get("QUEUED_CONFIG") or "queued.toml").absolute()
    with patch.dict(os.environ, project.environment()):
        if not inline.drain(config, client, client.session.database, period, timeout_s):
            raise QueuedError(f"The queue was not drained within {timeout_s:g} s.")
    return client.jobs(limit=MAX_LIMIT)[::-1]


def _require_test_database() -> None:
    if project.required_database() == apps.get_app_config("queued").real_database:
        raise ConfigError("This is the project's real database. Use it in a TransactionTestCase.")
    if project.connection().in_atomic_block:
        raise ConfigError(
            "Jobs cannot run while the test is in a transaction. Use a TransactionTestCase, or "
            "pytest-django's transactional_db."
        )
