"""Reads a config and its conf.d into one `Config`, or reports every mistake in them."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from queued.config import locate, state_dirs
from queued.config.env_file import read_env_file
from queued.config.files import TABLES, Key, Mistakes, Table, read_toml, spell, suggest
from queued.config.schedules import ZONE_WITHOUT_CRON
from queued.config.settings import (
    DEFAULT_QUEUE,
    Config,
    DaemonSettings,
    Flags,
    Handler,
    Log,
    QueueSettings,
    Retention,
    Schedule,
    Settings,
)
from queued.errors import ConfigError
from queued.protocol.tasks import DeclaredTask, TaskReport

_NAMED_TABLES = ("queues", "handlers", "schedules")
_MAX_NAME_LENGTH = 200

S = TypeVar("S", bound=Settings)


@dataclass(frozen=True)
class _Section:
    """One table, and where it was written."""

    file: Path
    key: Key
    table: Table
    beside: Path | None = None  # the file that its paths are relative to, if not its own


def load(path: Path, flags: Flags | None = None) -> Config:
    return _Loader(Path(os.path.abspath(path)), flags or Flags()).load()


class _Loader:
    """Continues after each mistake, so that one run finds all of them."""

    def __init__(self, path: Path, flags: Flags) -> None:
        self.path = path
        self.flags = flags
        self.has_file = not flags.replace_file(path)
        self.mistakes = Mistakes()
        self.document = self.mistakes.known(
            path, (), read_toml(path) if self.has_file else {}, TABLES
        )
        self.named: dict[str, dict[str, _Section]] = {kind: {} for kind in _NAMED_TABLES}
        self.every_file_parsed = True
        self.awaits_tasks = False
        self.handler_uses: list[tuple[str, _Section, str]] = []
        self.overrides: dict[str, _Section] = {}  # the [handlers] tables that are for tasks

    def load(self) -> Config:
        locate.check_database_table(self.path, self.document, self.mistakes)
        self._collect(self.path, self.document)
        files = [self.path, *self._read_drop_ins()] if self.has_file else []
        self._add_queues([DEFAULT_QUEUE])

        daemon = self._daemon()
        log = self._validate(Log, self._section("log"))
        retention = self._validate(Retention, self._section("retention"))
        queues = self._queues(daemon)
        defaults = self._defaults()
        self.awaits_tasks = bool(daemon.task_sources)
        handlers = {}
        for name, section in self.named["handlers"].items():
            own = self._handler_settings(name, section)
            if self.awaits_tasks and section.table.keys().isdisjoint({"call", "command"}):
                self.overrides[name] = section
            else:
                self._require_one(section, "call", "command", 'call = "module:function"')
                handlers[name] = self._handler(defaults, (own, section))
        schedules = {
            name: self._schedule(name, section) for name, section in self.named["schedules"].items()
        }
        if not self.awaits_tasks:
            self._check_references()
        self.mistakes.raise_any()
        newest = max((file.stat().st_mtime for file in files), default=0)
        modified_at = datetime.fromtimestamp(newest, UTC)
        return Config(
            self.path,
            daemon,
            log,
            retention,
            queues,
            handlers,
            schedules,
            modified_at,
            defaults=self._handler(defaults, (defaults.handler, self._section("defaults"))),
            pending_tasks=(
                partial(self._tasks, daemon, defaults, schedules) if self.awaits_tasks else None
            ),
            flags=self.flags,
        )

    def _add_queues(self, names: Sequence[str]) -> None:
        implied = {name: _Section(self.path, ("queues", name), {}) for name in names}
        self.named["queues"] = implied | self.named["queues"]

    def _queues(self, daemon: DaemonSettings) -> dict[str, QueueSettings]:
        override = {"concurrency": self.flags.concurrency} if self.flags.concurrency else {}
        return {
            name: self._validate(
                QueueSettings, section, poll_interval=daemon.poll_interval
            ).model_copy(update=override)
            for name, section in self.named["queues"].items()
        }

    def _tasks(
        self,
        daemon: DaemonSettings,
        defaults: _Defaults,
        schedules: dict[str, Schedule],
        report: TaskReport,
    ) -> tuple[dict[str, Handler], dict[str, QueueSettings]]:
        """Returns the tasks' handlers and all queues. It makes the checks that need their names."""
        self.mistakes = Mistakes()
        self._add_queues([DEFAULT_QUEUE, *report.queues])
        handlers: dict[str, Handler] = {}
        for task in report.tasks:
            if other := handlers.get(task.name):
                fix = f"is the name of both {other.call} and {task.call}: rename one."
                self.mistakes.add(Path(task.file), (task.name,), fix)
            handlers[task.name] = self._task(task, defaults)
        for name in self.overrides.keys() - handlers.keys():
            fix = suggest(name, handlers, 'add a line such as call = "module:function".')
            section = self.overrides[name]
            self.mistakes.add(section.file, section.key, f"has no call, and is no task: {fix}")
        for name, schedule in schedules.items():
            section = self.named["schedules"][name]
            self._require_defined("handlers", schedule.handler, section, "handler", handlers)
        self._check_references(handlers)
        self.mistakes.raise_any()
        return handlers, self._queues(daemon)

    def _check_references(self, tasks: Collection[str] = ()) -> None:
        for name, section, key in self.handler_uses:
            self._require_defined("handlers", name, section, key, tasks)

    def _task(self, task: DeclaredTask, defaults: _Defaults) -> Handler:
        decorator = _Section(Path(task.file), (task.name,), task.settings, beside=self.path)
        self._check_name(decorator.file, decorator.key)
        for key in task.settings.keys() & {"call", "command"}:
            self.mistakes.add(decorator.file, (task.name, key), "is not for a task: remove it.")
        sections = [decorator]
        if table := self.overrides.get(task.name):
            sections.append(table)
            for key in table.table.keys() & set(task.fixed):
                self.mistakes.add(
                    table.file, (*table.key, key), "is fixed for this task: remove it."
                )
        elif table := self.named["handlers"].get(task.name):
            fix = "is also a task's name: rename one, or remove call or command to set up the task."
            self.mistakes.add(table.file, table.key, fix)
        layers = [(self._handler_settings(task.name, each), each) for each in sections]
        found = {
            "call": task.call,
            "imported_by": task.imported_by,
            "source": decorator.file,
            "connects": task.connects,
        }
        return self._handler(defaults, *layers).model_copy(update=found)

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
                self._check_name(file, key)
                if not isinstance(table, dict):
                    self.mistakes.add(file, key, f"must be under a name, such as [{kind}.NAME].")
                elif name in sections:
                    first = sections[name].file
                    self.mistakes.add(file, key, f"is also in {first}: remove or rename one.")
                else:
                    sections[name] = _Section(file, key, table)

    def _check_name(self, file: Path, key: Key) -> None:
        name = key[-1]
        if not (0 < len(name) <= _MAX_NAME_LENGTH and name.isprintable()) or name != name.strip():
            rule = f"1 to {_MAX_NAME_LENGTH} printable characters, with no space at either end"
            self.mistakes.add(file, key, f"a name must be {rule}.")

    def _section(self, name: str) -> _Section:
        table = self.mistakes.table(self.path, (name,), self.document.get(name, {}))
        return _Section(self.path, (name,), table)

    def _validate(self, model: type[S], section: _Section, **fallbacks: Any) -> S:
        """Returns the section's valid settings over `fallbacks`, and records the invalid ones."""
        values = self.mistakes.known(section.file, section.key, section.table, model.file_keys())
        context = {"file": section.beside or section.file}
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
        tasks = tuple(dict.fromkeys((*daemon.tasks, *self.flags.tasks)))
        celery = self.flags.celery or daemon.celery
        return daemon.model_copy(
            update={"python_path": python_path, "tasks": tasks, "celery": celery}
        )

    def _defaults(self) -> _Defaults:
        section = self._section("defaults")
        for key in ("call", "command", "persistent"):
            if key in section.table:
                fix = "cannot be a default: move it to a [handlers.NAME] table."
                self.mistakes.add(section.file, ("defaults", key), fix)
        handler = self._handler_settings("", section)
        return _Defaults(handler, self._env_file(handler, section))

    def _handler(self, defaults: _Defaults, *layers: tuple[Handler, _Section]) -> Handler:
        """Merges a handler's own settings over the defaults. A later layer wins."""
        merged: dict[str, object] = {"directory": self.path.parent}
        env: dict[str, str] = {}
        for layer in (defaults.handler, *(layer for layer, _ in layers)):
            merged |= {key: getattr(layer, key) for key in layer.model_fields_set}
            env |= layer.env
        from_file = defaults.from_env_file
        own_middleware: tuple[str, ...] = ()
        for own, section in layers:
            if own.env_file:
                from_file = self._env_file(own, section)
            if "middleware" in own.model_fields_set:
                own_middleware = own.middleware
        if own.command and own_middleware:
            fix = "is Python code, so it cannot wrap a command: remove it."
            self.mistakes.add(section.file, (*section.key, "middleware"), fix)
        if own.persistent and not own.command:
            fix = "is for a command, since Python code always stays loaded: remove it."
            self.mistakes.add(section.file, (*section.key, "persistent"), fix)
        middleware = () if own.command else (*defaults.handler.middleware, *own_middleware)
        merged |= {"middleware": tuple(dict.fromkeys(middleware)), "env": from_file | env}
        return own.model_copy(update=merged)

    def _handler_settings(self, name: str, section: _Section) -> Handler:
        handler = self._validate(Handler, section, name=name, source=section.file)
        self._require_defined("queues", handler.queue, section, "queue")
        for key in ("on_failure", "on_cancel"):
            if other := getattr(handler, key):
                self.handler_uses.append((other, section, key))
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
        elif not self.awaits_tasks and (
            schedule.handler != stand_in or section.table["handler"] == stand_in
        ):
            self._require_defined("handlers", schedule.handler, section, "handler")
        self._require_one(section, "cron", "every", 'cron = "30 2 * * *"')
        if schedule.every and schedule.timezone != "UTC":
            self.mistakes.add(section.file, (*section.key, "timezone"), ZONE_WITHOUT_CRON)
        return schedule

    def _require_one(self, section: _Section, usual: str, other: str, example: str) -> None:
        if usual in section.table and other in section.table:
            self.mistakes.add(section.file, section.key, f"has both {usual} and {other}: keep one.")
        elif usual not in section.table and other not in section.table:
            problem = f"needs {usual} or {other}: add a line such as {example}."
            self.mistakes.add(section.file, section.key, problem)

    def _require_defined(
        self, kind: str, name: str, section: _Section, key: str, tasks: Collection[str] = ()
    ) -> None:
        names = [*self.named[kind], *tasks]
        # The name may well be in a file that did not parse.
        if name not in names and self.every_file_parsed:
            fix = suggest(name, names, f"add a [{spell((kind, name))}] table.")
            problem = f'no {kind.removesuffix("s")} is named "{name}": {fix}'
            self.mistakes.add(section.file, (*section.key, key), problem)


@dataclass(frozen=True)
class _Defaults:
    handler: Handler
    from_env_file: dict[str, str]
