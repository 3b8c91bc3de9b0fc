"""Finds what is wrong with an installation. It changes nothing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from queued import supervisor
from queued.config.load import load
from queued.config.locate import find_config, find_database
from queued.doctor import postgres, preload, service
from queued.doctor.finding import Finding, Severity
from queued.errors import ConfigError, QueuedError
from queued.store.driver.session import Session
from queued.store.reports import conflicts, status
from queued.store.reports.health import assess
from queued.system import processes

__all__ = ["Finding", "Severity", "examine"]


def examine(named_config: Path | None) -> Iterator[Finding]:
    """Runs the checks. It skips one that depends on a check that has failed."""
    yield _kernel()
    files = list(_files(named_config))
    yield from files
    try:
        yield from _database(named_config)
    except ConfigError as error:
        if not any(finding.verdict is Severity.PROBLEM for finding in files):
            yield Finding("config", Severity.PROBLEM, str(error))
    except QueuedError as error:
        yield Finding("connection", Severity.PROBLEM, str(error))


def _kernel() -> Finding:
    try:
        processes.require_kernel_support()
    except ConfigError as error:
        return Finding("kernel", Severity.PROBLEM, str(error))
    return Finding("kernel", Severity.OK, "It can find and watch the processes of jobs")


def _files(named_config: Path | None) -> Iterator[Finding]:
    check = "config"
    try:
        if (path := find_config(named_config)) is None:
            fix = "To check handlers too, name the daemon's config with --config."
            yield Finding(check, Severity.WARNING, "There is no config file.", fix)
            return
        config = load(path)
        yield Finding(check, Severity.OK, str(path))
        check = "handlers"
        config = supervisor.with_tasks(config)
        if config.handlers:
            reports = supervisor.check(config)
            yield Finding(check, Severity.OK, f"All load: {', '.join(config.handlers)}")
            yield from preload.advice(config, reports)
        else:
            fix = f"Add a [handlers.NAME] table to {path}, and run `queued reload`."
            yield Finding(check, Severity.WARNING, "The config has no handlers.", fix)
    except ConfigError as error:
        yield Finding(check, Severity.PROBLEM, str(error))


def _database(named_config: Path | None) -> Iterator[Finding]:
    with closing(Session(find_database(named_config))) as session:
        yield from postgres.connection(session)
        yield (schema := postgres.schema(session))
        yield postgres.vacuum(session)
        if schema.verdict is Severity.OK:
            yield from postgres.privileges(session)
            current = session.perform(status.status())
            health = assess(current.handlers, current.daemons)
            yield from service.daemons(health)
            yield from service.backlog(current, health)
            for conflict in session.perform(conflicts.conflicts()):
                yield Finding("names", Severity.WARNING, str(conflict), conflicts.FIX)
    # This runs after the session has closed, because a pooler may allow few connections.
    yield postgres.wake_ups(session.database)
