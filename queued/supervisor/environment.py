"""What a worker is started with. Handlers that agree on all of it share their workers."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from queued import wire
from queued.config.locate import Database
from queued.config.settings import Config, Handler
from queued.store.driver.connection import without_secrets
from queued.supervisor.children import Children

_DAEMONS_OWN = {
    "CREDENTIALS_DIRECTORY",
    "JOURNAL_STREAM",
    "NOTIFY_SOCKET",
    "PGPASSFILE",
    "PGPASSWORD",
    "PGSERVICEFILE",
    "PGSSLKEY",
    "PGSSLPASSWORD",
    "QUEUED_DSN",
    "WATCHDOG_PID",
    "WATCHDOG_USEC",
}


@dataclass(frozen=True)
class Surroundings:
    """The parts that come from the daemon, and outlast a reload."""

    children: Children
    folder: Path
    database: Database | None
    may_start: Callable[[], bool] = lambda: True  # false while the daemon has no lease
    quiet: bool = False  # keep what workers print out of the log


class Environment(NamedTuple):
    directory: Path
    variables: frozenset[tuple[str, str]]
    setup: str | None
    memory_limit: int | None  # so that no handler without the limit fills the worker's memory
    for_commands: bool

    @classmethod
    def of(cls, handler: Handler) -> Environment:
        is_command = handler.command is not None
        return cls(
            handler.directory,
            frozenset(handler.env.items()),
            None if is_command else handler.setup,
            handler.memory_limit,
            is_command,
        )

    def process_variables(self, config: Config, surroundings: Surroundings) -> dict[str, str]:
        variables = {k: v for k, v in os.environ.items() if k not in _DAEMONS_OWN}
        # So that queued.Client() in a handler reaches this queue, but not with our password.
        variables["QUEUED_CONFIG"] = str(config.path)
        if database := surroundings.database:
            variables["QUEUED_SCHEMA"] = database.schema
            if not os.environ.keys().isdisjoint({"QUEUED_DSN", "CREDENTIALS_DIRECTORY"}):
                variables["QUEUED_DSN"] = without_secrets(database.dsn)
        variables["PWD"] = str(self.directory)
        return variables | dict(self.variables) | {wire.MARKER: surroundings.folder.name}

    def load_order(self, config: Config, handlers: list[Handler], folder: Path) -> dict[str, Any]:
        return {
            "handlers": {h.name: [h.call, h.command, h.retry_on] for h in handlers},
            "setup": self.setup,
            "directory": str(self.directory),
            "path": list(dict.fromkeys(map(str, (self.directory, *config.daemon.python_path)))),
            "folder": str(folder),
        }
