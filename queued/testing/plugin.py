"""The pytest plugin. It loads and starts nothing until a test or a setting asks for the queue.

pytest loads it wherever queued is installed, so it uses nothing that pytest 6.2 lacks.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from queued.testing.private import PrivateQueue

_queues: dict[pytest.Config, PrivateQueue] = {}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("queued_config", "The config that private_queue.drain() runs with.")
    parser.addini(
        "queued_private",
        "Point $QUEUED_DSN at the private queue before the application is imported.",
        type="bool",
        default=False,
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if early_config.getini("queued_private"):
        patch = pytest.MonkeyPatch()
        early_config.add_cleanup(patch.undo)
        _point_environment_at(_queue(early_config), patch)


def _queue(config: pytest.Config) -> PrivateQueue:
    """Returns this process's one queue, so its DSN stays valid for clients that outlive a test."""
    from queued.testing.private import PrivateQueue

    if config not in _queues:
        folder = tempfile.TemporaryDirectory(prefix="queued-")
        config.add_cleanup(folder.cleanup)
        _queues[config] = PrivateQueue(folder=Path(folder.name))
        config.add_cleanup(partial(_queues.__delitem__, config))
    return _queues[config]


def _point_environment_at(queue: PrivateQueue, patch: pytest.MonkeyPatch) -> None:
    for name, value in queue.environment.items():
        patch.setenv(name, value)


@pytest.fixture(scope="session")
def _queued_server(pytestconfig: pytest.Config) -> Iterator[PrivateQueue]:
    with _queue(pytestconfig) as queue:
        yield queue


@pytest.fixture
def private_queue(
    _queued_server: PrivateQueue, pytestconfig: pytest.Config, monkeypatch: pytest.MonkeyPatch
) -> PrivateQueue:
    """An empty queue on a private PostgreSQL, which `queued.Client()` finds during the test."""
    queue = _queued_server
    named = pytestconfig.getini("queued_config")
    queue.config = pytestconfig.rootpath / named if named else None
    queue.reset()
    _point_environment_at(queue, monkeypatch)
    return queue
