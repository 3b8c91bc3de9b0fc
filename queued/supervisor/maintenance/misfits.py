"""Warns of pending jobs whose payloads no longer fit their tasks, before they fail."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from queued.config.locate import Database, find_database
from queued.config.settings import Config
from queued.errors import QueuedError
from queued.logs import log
from queued.protocol.tasks import Misfit
from queued.store.driver.session import Session
from queued.store.reports import pending_payloads
from queued.store.reports.pending_payloads import Sample
from queued.supervisor.children import Children
from queued.supervisor.cluster.connection import SupervisorConnection
from queued.supervisor.workers import discovery


def describe_misfits(config: Config) -> list[str]:
    """Returns warnings for a person. If the database cannot be read, that is the only one."""
    if not (names := _task_names(config)):
        return []
    try:
        database = find_database(config.file)
        with closing(Session(database)) as session:
            sample = session.perform(pending_payloads.sample(names))
        misfits = discovery.misfits(config, database, sample.jobs) if sample.jobs else []
    except QueuedError as error:
        return [_not_checked(error)]
    return _warnings(misfits, sample)


async def warn_of_misfits(
    config: Config,
    database: Database,
    connection: SupervisorConnection,
    children: Children,
    daemon_folder: Path,
) -> list[str]:
    """`describe_misfits` for the daemon, which also logs each task's."""
    if not (names := _task_names(config)):
        return []
    if not connection.is_up:
        return [_not_checked("The database is down.")]
    misfits = []
    try:
        sample = await connection.perform(pending_payloads.sample(names))
        if sample.jobs:
            misfits = await discovery.misfits_in_daemon(
                config, database, sample.jobs, children, daemon_folder
            )
    except QueuedError as error:
        return [_not_checked(error)]
    for each in misfits:
        log.warning(
            "daemon.jobs_do_not_fit",
            handler=each.task,
            count=each.jobs,
            job_id=each.first_id,
            error=each.problem,
        )
    return _warnings(misfits, sample)


def _task_names(config: Config) -> list[str]:
    return [name for name, handler in config.handlers.items() if handler.imported_by]


def _not_checked(reason: object) -> str:
    return f"Pending jobs were not checked against their tasks. {reason}"


def _warnings(misfits: Sequence[Misfit], sample: Sample) -> list[str]:
    at_least = "" if sample.is_complete else "at least "
    lines = [
        f"{each.task}: {at_least}{each.jobs:,} pending "
        f"{'job no longer fits' if each.jobs == 1 else 'jobs no longer fit'}, and will fail. "
        f"Job {each.first_id}: {each.problem}"
        for each in misfits
    ]
    if not sample.is_complete:
        lines.append(
            f"The backlog is large, so only {len(sample.jobs):,} of its jobs were checked."
        )
    return lines
