"""Completes a config with its tasks, which a process of the application's reports."""

from __future__ import annotations

import asyncio
import json
import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import msgspec

from queued.config.locate import Database
from queued.config.settings import Config
from queued.errors import ConfigError
from queued.printable import visible
from queued.protocol.tasks import TaskReport, TaskSearch
from queued.supervisor.workers.environment import Environment
from queued.supervisor.workers.process import LOAD_TIMEOUT_S
from queued.system import processes
from queued.system.children import BOOT, Children
from queued.system.memory_file import memory_file

_OUTPUT_SHOWN_BYTES = 500


def with_tasks(config: Config, database: Database | None = None) -> Config:
    """Returns the config with a handler for each task, or raises ConfigError with all that is
    wrong. A config that has its tasks already, or lists none, is returned as it is.

    It waits for one child process and touches no other, so any program but the daemon may call it.
    """
    if config.pending_tasks is None:
        return config
    with _search(config, database, Path("none")) as search:
        try:
            status = subprocess.run(
                search.command, stdin=subprocess.DEVNULL, timeout=LOAD_TIMEOUT_S, **search.options
            ).returncode
        except subprocess.TimeoutExpired:
            status = None
        return search.conclude(status)


async def with_tasks_in_daemon(
    config: Config, database: Database, children: Children, daemon_folder: Path
) -> Config:
    """`with_tasks` for the daemon, where `children` reaps every process."""
    if config.pending_tasks is None:
        return config
    with _search(config, database, daemon_folder) as search:
        exited: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        pid = children.start_worker(search.command, exited.set_result, **search.options)
        try:
            await asyncio.wait([exited], timeout=LOAD_TIMEOUT_S)
        finally:
            if children.is_worker(pid):
                processes.send(processes.tree([pid]), signal.SIGKILL)
        return search.conclude(exited.result() if exited.done() else None)


class _Search:
    """How to start the process, and how to read what it leaves in its two files."""

    def __init__(
        self, config: Config, variables: dict[str, str], report: IO[bytes], output: IO[bytes]
    ) -> None:
        self._config = config
        self._report = report
        self._output = output
        environment = Environment.of(config.defaults)
        search = TaskSearch(
            list(config.daemon.tasks),
            environment.setup,
            str(environment.directory),
            environment.import_path(config),
        )
        arguments = ["queued.tasks.discovery", json.dumps(search), str(report.fileno())]
        self.command = [str(config.daemon.python), "-u", BOOT, *arguments]
        self.options: dict[str, Any] = {
            "env": variables,
            "pass_fds": [report.fileno()],
            "stdout": output,
            "stderr": output,
        }

    def conclude(self, status: int | None) -> Config:
        config = self._config
        assert config.pending_tasks
        self._report.seek(0)
        try:
            tasks, problems = msgspec.json.decode(self._report.read(), type=TaskReport)
        except msgspec.MsgspecError:
            tasks, problems = [], [self._explain_exit(status)]
        if problems:
            origin = f"{config.file}: daemon.tasks" if config.file else "--tasks"
            lines = (visible(f"{origin}: {each}.") for each in problems)
            raise ConfigError("\n".join(lines))
        handlers = config.handlers | config.pending_tasks(tasks)
        return replace(config, handlers=handlers, pending_tasks=None)

    def _explain_exit(self, status: int | None) -> str:
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - _OUTPUT_SHOWN_BYTES))
        last_lines = self._output.read().decode(errors="replace").strip()
        cause = f"had not finished after {LOAD_TIMEOUT_S} s"
        if status is not None:
            cause = processes.describe_exit(status)
        return f"the process that imports them {cause}" + (f": {last_lines}" if last_lines else "")


@contextmanager
def _search(config: Config, database: Database | None, daemon_folder: Path) -> Iterator[_Search]:
    variables = Environment.of(config.defaults).process_variables(config, database, daemon_folder)
    with ExitStack() as files:
        report, output = (files.enter_context(open(memory_file(), "r+b")) for _ in range(2))
        yield _Search(config, variables, report, output)
