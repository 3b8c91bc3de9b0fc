"""Reads a config and its conf.d into one `Config`, or reports every mistake in them."""

from __future__ import annotations

import os
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from queued.config import locate, state_dirs
from queued.config.env_file import read_env_file
from queued.config.files import TABLES, Key, Mistakes, Table, read_toml, spell, suggest
from queued.config.settings import (
    DEFAULT_QUEUE,
    Config,
    DaemonSettings,
    Handler,
    Log,
    QueueSettings,
    Retention,
    Schedule,
    Settings,
)
from queued.errors import ConfigError

_NAMED_TABLES = ("queues", "handlers", "schedules")
_MAX_NAME_LENGTH = 200

S = TypeVar("S", bound=Settings)


@dataclass(frozen=True)
class _Section:
    """One table, and where it was written."""

    file: Path
    key: Key
    table: Table


def load(path: Path) -> Config:
    return _Loader(Path(os.path.abspath(path))).load()


class _Loader:
    """Continues after each mistake, so that one run finds all of them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.mistakes = Mistakes()
        self.document = self.mistakes.known(path, (), read_toml(path), TABLES)
        self.named: dict[str, dict[str, _Section]] = {kind: {} for kind in _NAMED_TABLES}
        self.every_file_parsed = True

    def load(self) -> Config:
        locate.check_database_table(self.path, self.document, self.mistakes)
        self._collect(self.path, self.document)
        drop_ins = self._read_drop_ins()
        default_queue = _Section(self.path, ("queues", DEFAULT_QUEUE), {})
        self.named["queues"] = {DEFAULT_QUEUE: default_queue} | self.named["queues"]

        daemon = self._daemon()
        log = self._validate(Log, self._section("log"))
        retention = self._validate(Retention, self._section("retention"))
        queues = {
            name: self._validate(QueueSettings, section, poll_interval=daemon.poll_interval)
            for name, section in self.named["queues"].items()
        }
        defaults = self._defaults()
        handlers = {
            name: self._handler(name, section, defaults)
            for name, section in self.named["handlers"].items()
        }
        schedules = {
            name: self._schedule(name, section) for name, section in self.named["schedules"].items()
        }
        self.mistakes.raise_any()
        newest = max(file.stat().st_mtime for file in (self.path, *drop_ins))
        modified_at = datetime.fromtimestamp(newest, UTC)
        return Config(self.path, daemon, log, retention, queues, handlers, schedules, modified_at)

    def _read_drop_ins(self) -> list[Path]:
        folder = self.path.parent / "conf.d"
        try:
            # Not `glob`, which takes a folder that it may not read for an empty one.
            names = sorted(os.listdir(folder))
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise ConfigError(
                f"{folder}: cannot be read ({error.strerror}): let this user read it."
            ) from None
        # Editors keep their locks and backups under names that start with a dot.
        files = [folder / n for n in names if n.endswith(".toml") and not n.startswith(".")]
        for file in files:
            try:
                document = self.mistakes.known(file, (), read_toml(file), TABLES)
            except ConfigError as error:
                self.mistakes.add_line(str(error))
                self.every_file_parsed = False
                continue
            for table in document:
                if table not in _NAMED_TABLES:
                    fix = f"conf.d adds queues, handlers and schedules: move it to {self.path}."
                    self.mistakes.add(file, (table,), fix)
            self._collect(file, document)
        return files

    def _collect(self, file: Path, document: Table) -> None:
        for kind, sections in self.named.items():
            for name, table in self.mistakes.table(file, (kind,), document.get(kind, {})).items():
                key = (kind, name)
                if (
                    not (0 < len(name) <= _MAX_NAME_LENGTH and name.isprintable())
                    or name != name.strip()
                ):
                    rule = (
                        f"1 to {_MAX_NAME_LENGTH} printable characters, with no space at either end"
                    )
                    self.mistakes.add(file, key, f"a name must be {rule}.")
                if not isinstance(table, dict):
                    self.mistakes.add(file, key, f"must be under a name, such as [{kind}.NAME].")
                elif name in sections:
                    first = sections[name].file
                    self.mistakes.add(file, key, f"is also in {first}: remove or rename one.")
                else:
                    sections[name] = _Section(file, key, table)

    def _section(self, name: str) -> _Section:
        table = self.mistakes.table(self.path, (name,), self.document.get(name, {}))
        return _Section(self.path, (name,), table)

    def _validate(self, model: type[S], section: _Section, **fallbacks: Any) -> S:
        """Returns the section's valid settings over `fallbacks`, and records the invalid ones."""
        values = self.mistakes.known(section.file, section.key, section.table, model.file_keys())
        context = {"file": section.file}
        try:
            return model.model_validate(fallbacks | values, context=context)
        except ValidationError as invalid:
            for error in invalid.errors():
                key = str(error["loc"][0])
                problem = error["msg"].removeprefix("Value error, ")
                self.mistakes.add(section.file, (*section.key, key), problem)
                del values[key]
        return model.model_validate(fallbacks | values, context=context)

    def _daemon(self) -> DaemonSettings:
        fallbacks = {}
        # `sudo queued reload` runs outside systemd, and must still find the service's socket.
        if (
            self.path == locate.SYSTEM_CONFIG
            and "STATE_DIRECTORY" not in os.environ
            and os.access(state_dirs.SYSTEM_STATE_DIR, os.W_OK)
        ):
            fallbacks["state_dir"] = state_dirs.SYSTEM_STATE_DIR
        daemon = self._validate(DaemonSettings, self._section("daemon"), **fallbacks)
        python_path = tuple(dict.fromkeys((*daemon.python_path, self.path.parent)))
        return daemon.model_copy(update={"python_path": python_path})

    def _defaults(self) -> _Defaults:
        section = self._section("defaults")
        for key in ("call", "command"):
            if key in section.table:
                fix = "cannot be a default: move it to a [handlers.NAME] table."
                self.mistakes.add(section.file, ("defaults", key), fix)
        handler = self._handler_settings("", section)
        return _Defaults(handler, self._env_file(handler, section))

    def _handler(self, name: str, section: _Section, defaults: _Defaults) -> Handler:
        own = self._handler_settings(name, section)
        self._require_one(section, "call", "command", 'call = "module:function"')
        from_file = self._env_file(own, section) if own.env_file else defaults.from_env_file
        merged: dict[str, object] = {"directory": self.path.parent}
        for layer in (defaults.handler, own):
            merged |= {key: getattr(layer, key) for key in layer.model_fields_set}
        if own.command and own.middleware:
            fix = "is Python code, so it cannot wrap a command: remove it."
            self.mistakes.add(section.file, ("handlers", name, "middleware"), fix)
        middleware = () if own.command else (*defaults.handler.middleware, *own.middleware)
        merged |= {"middleware": tuple(dict.fromkeys(middleware))}
        return own.model_copy(update={**merged, "env": from_file | defaults.handler.env | own.env})

    def _handler_settings(self, name: str, section: _Section) -> Handler:
        handler = self._validate(Handler, section, name=name, source=section.file)
        self._require_defined("queues", handler.queue, section, "queue")
        return handler

    def _env_file(self, handler: Handler, section: _Section) -> dict[str, str]:
        try:
            return read_env_file(handler.env_file) if handler.env_file else {}
        except ConfigError as error:
            self.mistakes.add(section.file, (*section.key, "env_file"), str(error))
            return {}

    def _schedule(self, name: str, section: _Section) -> Schedule:
        # The placeholder lets the other keys be checked when `handler` is missing or unusable.
        stand_in = "?"
        schedule = self._validate(Schedule, section, name=name, handler=stand_in)
        if "handler" not in section.table:
            self.mistakes.add(section.file, section.key, 'has no handler: add handler = "NAME".')
        elif schedule.handler != stand_in or section.table["handler"] == stand_in:
            self._require_defined("handlers", schedule.handler, section, "handler")
        self._require_one(section, "cron", "every", 'cron = "30 2 * * *"')
        if schedule.every and schedule.timezone != "UTC":
            fix = "has no effect on every, which counts in UTC: remove it, or use cron."
            self.mistakes.add(section.file, (*section.key, "timezone"), fix)
        return schedule

    def _require_one(self, section: _Section, usual: str, other: str, example: str) -> None:
        if usual in section.table and other in section.table:
            self.mistakes.add(section.file, section.key, f"has both {usual} and {other}: keep one.")
        elif usual not in section.table and other not in section.table:
            problem = f"needs {usual} or {other}: add a line such as {example}."
            self.mistakes.add(section.file, section.key, problem)

    def _require_defined(self, kind: str, name: str, section: _Section, key: str) -> None:
        # The name may well be in a file that did not parse.
        if name not in self.named[kind] and self.every_file_parsed:
            fix = suggest(name, self.named[kind], f"add a [{spell((kind, name))}] table.")
            self.mistakes.add(
                section.file, (*section.key, key), f'no {key} is named "{name}": {fix}'
            )


@dataclass(frozen=True)
class _Defaults:
    handler: Handler
    from_env_file: dict[str, str]
