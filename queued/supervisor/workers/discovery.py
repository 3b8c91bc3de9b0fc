"""Completes a config with its tasks, which a process of the application's reports."""

from __future__ import annotations

import asyncio
import json
import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import msgspec

from queued.config.locate import Database
from queued.config.settings import Config
from queued.errors import ConfigError
from queued.protocol.tasks import Jobs, Misfit, TaskReport, TaskSearch
from queued.supervisor.children import BOOT, Children
from queued.supervisor.workers.environment import Environment
from queued.supervisor.workers.process import LOAD_TIMEOUT_S
from queued.system import processes
from queued.system.memory_file import memory_file
from queued.system.printable import visible

_OUTPUT_SHOWN_BYTES = 500


def with_tasks(config: Config, database: Database | None = None) -> Config:
    """Returns the config with a handler for each task, or raises ConfigError with all that is
    wrong. A config that has its tasks already, or lists none, is returned as it is.

    It waits for one child process and touches no other, so any program but the daemon may call it.
    """
    if config.pending_tasks is None:
        return config
    return _add_tasks(config, _search(config, database, []))


async def with_tasks_in_daemon(
    config: Config, database: Database, children: Children, daemon_folder: Path
) -> Config:
    """`with_tasks` for the daemon, where `children` reaps every process."""
    if config.pending_tasks is None:
        return config
    return _add_tasks(
        config, await _search_in_daemon(config, database, [], children, daemon_folder)
    )


def misfits(config: Config, database: Database, jobs: Jobs) -> list[Misfit]:
    """Tries the jobs' payloads on their tasks, in one child process as `with_tasks` does."""
    return list(_search(config, database, jobs).misfits)


async def misfits_in_daemon(
    config: Config, database: Database, jobs: Jobs, children: Children, daemon_folder: Path
) -> list[Misfit]:
    """`misfits` for the daemon."""
    return list((await _search_in_daemon(config, database, jobs, children, daemon_folder)).misfits)


def _search(config: Config, database: Database | None, jobs: Jobs) -> TaskReport:
    with _file_of(jobs) as report, open(memory_file(), "r+b") as output:
        command, options = _process(config, database, Path("none"), report, output)
        try:
            status = subprocess.call(
                command, stdin=subprocess.DEVNULL, timeout=LOAD_TIMEOUT_S, **options
            )
        except subprocess.TimeoutExpired:
            status = None
        return _read_report(config, report, output, status)


async def _search_in_daemon(
    config: Config, database: Database, jobs: Jobs, children: Children, daemon_folder: Path
) -> TaskReport:
    with _file_of(jobs) as report, open(memory_file(), "r+b") as output:
        command, options = _process(config, database, daemon_folder, report, output)
        exited: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        pid = children.start_worker(command, exited.set_result, **options)
        try:
            await asyncio.wait([exited], timeout=LOAD_TIMEOUT_S)
        finally:
            children.signal_tree(pid, signal.SIGKILL)
        return _read_report(config, report, output, exited.result() if exited.done() else None)


@contextmanager
def _file_of(jobs: Jobs) -> Iterator[IO[bytes]]:
    with open(memory_file(), "r+b") as file:
        file.write(json.dumps(jobs).encode())
        file.flush()
        file.seek(0)
        yield file


def _process(
    config: Config, database: Database | None, folder: Path, report: IO[bytes], output: IO[bytes]
) -> tuple[list[str], dict[str, Any]]:
    """The command and the Popen options of the process that imports the tasks."""
    environment = Environment.of(config.defaults)
    directory, import_path = str(environment.directory), environment.import_path(config)
    modules, finders = list(config.daemon.tasks), config.daemon.finders
    search = TaskSearch(modules, environment.setup, directory, import_path, finders)
    arguments = ["queued.tasks.discovery", json.dumps(search), str(report.fileno())]
    variables = environment.process_variables(config, database, folder)
    options = {"env": variables, "pass_fds": [report.fileno()], "stdout": output, "stderr": output}
    return [str(config.daemon.python), "-u", BOOT, *arguments], options


def _read_report(
    config: Config, report: IO[bytes], output: IO[bytes], status: int | None
) -> TaskReport:
    """`status` is the process's exit status, or None if it ran out of time."""
    report.seek(0)
    try:
        found = msgspec.json.decode(report.read(), type=TaskReport)
    except msgspec.MsgspecError:
        found = TaskReport([], [("", _explain_exit(output, status))])
    if found.problems:
        lines = (f"{_origin(config, source)}: {problem}." for source, problem in found.problems)
        raise ConfigError("\n".join(map(visible, lines)))
    return found


def _origin(config: Config, source: str) -> str:
    """The setting whose value is `source`, or else the first that names tasks."""
    keys = config.daemon.task_sources
    key = next((each for each in keys if getattr(config.daemon, each) == source), keys[0])
    return f"{config.file}: daemon.{key}" if config.file else f"--{key}"


def _add_tasks(config: Config, report: TaskReport) -> Config:
    assert config.pending_tasks
    handlers, queues = config.pending_tasks(report)
    return replace(
        config,
        handlers=config.handlers | handlers,
        queues=queues,
        warnings=report.warnings,
        pending_tasks=None,
    )


def _explain_exit(output: IO[bytes], status: int | None) -> str:
    output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_SHOWN_BYTES))
    last_lines = output.read().decode(errors="replace").strip()
    cause = f"had not finished after {LOAD_TIMEOUT_S} s"
    if status is not None:
        cause = processes.describe_exit(status)
    return f"the process that imports them {cause}" + (f": {last_lines}" if last_lines else "")
