"""What a worker is started with. Handlers that agree on all of it share their workers."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from queued.config.env_file import HIDDEN_FROM_HANDLERS
from queued.config.locate import Database, configured_schema, find_database
from queued.config.settings import Config, Handler
from queued.errors import ConfigError
from queued.protocol import DAEMON_MARKER
from queued.protocol.messages import HandlerSpec, Load
from queued.store.driver.dsn import without_secrets
from queued.system.os_text import encodable_variables


class Environment(NamedTuple):
    directory: Path
    variables: frozenset[tuple[str, str]]
    setup: str | None
    memory_limit: int | None  # A handler without the limit must not fill the worker's memory.
    for_commands: bool
    preload: bool
    persistent_command: tuple[str, ...] | None
    connects: bool = False

    @classmethod
    def of(cls, handler: Handler) -> Environment:
        is_command = handler.command is not None
        return cls(
            handler.directory,
            frozenset(handler.env.items()),
            None if is_command else handler.setup,
            handler.memory_limit,
            is_command,
            handler.preload and not is_command,
            handler.command if handler.persistent else None,
            handler.connects,
        )

    def import_path(self, config: Config) -> list[str]:
        return list(dict.fromkeys(map(str, (self.directory, *config.daemon.python_path))))

    def process_variables(
        self, config: Config, database: Database | None, daemon_folder: Path
    ) -> dict[str, str]:
        """Without `database`, as in a check, they name the one that the daemon would use."""
        variables = {k: v for k, v in os.environ.items() if k not in HIDDEN_FROM_HANDLERS}
        # With these, queued.Client() in a handler reaches this queue, but not with our password.
        if config.file:
            variables["QUEUED_CONFIG"] = str(config.file)
        with suppress(ConfigError):  # Only the daemon may be able to read the DSN's file.
            schema = database.schema if database else configured_schema(config.file)
            variables["QUEUED_SCHEMA"] = schema
            if not os.environ.keys().isdisjoint({"QUEUED_DSN", "CREDENTIALS_DIRECTORY"}):
                dsn = (database or find_database(config.file)).dsn
                variables["QUEUED_DSN"] = without_secrets(dsn)
        if self.connects and "QUEUED_DSN" in os.environ:
            variables["QUEUED_DSN"] = os.environ["QUEUED_DSN"]
        variables["PWD"] = str(self.directory)
        variables |= dict(self.variables) | {DAEMON_MARKER: daemon_folder.name}
        return encodable_variables(variables)

    def load_order(
        self, config: Config, handlers: list[Handler], daemon_folder: Path, *, is_check: bool
    ) -> Load:
        return Load(
            handlers={
                h.name: HandlerSpec(
                    h.call,
                    h.command,
                    h.retry_on,
                    h.max_attempts,
                    h.middleware,
                    h.imported_by,
                    h.persistent,
                )
                for h in handlers
            },
            setup=self.setup,
            directory=str(self.directory),
            import_path=self.import_path(config),
            daemon_folder=str(daemon_folder),
            is_check=is_check,
        )
