"""Reads a config and its conf.d into one `Config`, or reports every mistake in them."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from queued.config import locate, state_dirs
from queued.config.env_file import read_env_file
from queued.config.files import Mistakes, suggest
from queued.config.flags import Flags
from queued.config.schedules import ZONE_WITHOUT_CRON
from queued.config.sections import Section, Sections
from queued.config.settings import (
    DEFAULT_QUEUE,
    Config,
    DaemonSettings,
    Handler,
    Limit,
    Log,
    QueueSettings,
    Retention,
    Schedule,
)
from queued.errors import ConfigError
from queued.protocol.tasks import DeclaredTask, TaskReport


def load(path: Path, flags: Flags | None = None) -> Config:
    return _Loader(Path(os.path.abspath(path)), flags or Flags()).load()


class _Loader(Sections):
    """Continues after each mistake, so that one run finds all of them."""

    def __init__(self, path: Path, flags: Flags) -> None:
        super().__init__(path, has_file=not flags.replace_file(path))
        self.flags = flags
        self.awaits_tasks = False
        self.limits: dict[str, Limit] = {}
        self.handler_uses: list[tuple[str, Section, str]] = []
        self.overrides: dict[str, Section] = {}  # the [handlers] tables that are for tasks

    def load(self) -> Config:
        locate.check_database_table(self.path, self.document, self.mistakes)
        self.collect(self.path, self.document)
        files = [self.path, *self.read_drop_ins()] if self.has_file else []
        self._add_queues([DEFAULT_QUEUE])

        daemon = self._daemon()
        log = self.validate(Log, self.section("log"))
        retention = self.validate(Retention, self.section("retention"))
        queues = self._queues(daemon)
        self.limits = {name: self._limit(each) for name, each in self.named["limits"].items()}
        defaults = self._defaults(daemon)
        self.awaits_tasks = bool(daemon.task_sources)
        handlers = {}
        for name, section in self.named["handlers"].items():
            own = self._handler_settings(name, section)
            if self.awaits_tasks and section.table.keys().isdisjoint({"call", "command"}):
                self.overrides[name] = section
            else:
                self.require_one(section, "call", "command", 'call = "module:function"')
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
            self.limits,
            handlers,
            schedules,
            modified_at,
            defaults=self._handler(defaults, (defaults.handler, self.section("defaults"))),
            pending_tasks=(
                partial(self._tasks, daemon, defaults, schedules) if self.awaits_tasks else None
            ),
            flags=self.flags,
        )

    def _add_queues(self, names: Sequence[str]) -> None:
        implied = {name: Section(self.path, ("queues", name), {}) for name in names}
        self.named["queues"] = implied | self.named["queues"]

    def _queues(self, daemon: DaemonSettings) -> dict[str, QueueSettings]:
        override = {"concurrency": self.flags.concurrency} if self.flags.concurrency else {}
        return {
            name: self.validate(
                QueueSettings, section, poll_interval=daemon.poll_interval
            ).model_copy(update=override)
            for name, section in self.named["queues"].items()
        }

    def _limit(self, section: Section) -> Limit:
        if not section.table:
            fix = 'limits nothing: add a line such as rate_limit = "100/1m".'
            self.mistakes.add(section.file, section.key, fix)
        return self.validate(Limit, section)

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
            self.require_defined("handlers", schedule.handler, section, "handler", handlers)
        self._check_references(handlers)
        self.mistakes.raise_any()
        return handlers, self._queues(daemon)

    def _check_references(self, tasks: Collection[str] = ()) -> None:
        for name, section, key in self.handler_uses:
            self.require_defined("handlers", name, section, key, tasks)

    def _task(self, task: DeclaredTask, defaults: _Defaults) -> Handler:
        decorator = Section(Path(task.file), (task.name,), task.settings, beside=self.path)
        self.check_name(decorator.file, decorator.key)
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

    def _daemon(self) -> DaemonSettings:
        fallbacks = {}
        # `sudo queued reload` runs outside systemd, and must still find the service's socket.
        if (
            self.path == locate.SYSTEM_CONFIG
            and "STATE_DIRECTORY" not in os.environ
            and os.access(state_dirs.SYSTEM_STATE_DIR, os.W_OK)
        ):
            fallbacks["state_dir"] = state_dirs.SYSTEM_STATE_DIR
        daemon = self.validate(DaemonSettings, self.section("daemon"), **fallbacks)
        folders = (*daemon.python_path, self.path.parent, *self.flags.python_path)
        python_path = tuple(dict.fromkeys(folders))
        tasks = tuple(dict.fromkeys((*daemon.tasks, *self.flags.tasks)))
        celery, django = self.flags.celery or daemon.celery, self.flags.django or daemon.django
        return daemon.model_copy(
            update={"python_path": python_path, "tasks": tasks, "celery": celery, "django": django}
        )

    def _defaults(self, daemon: DaemonSettings) -> _Defaults:
        section = self.section("defaults")
        for key in ("call", "command", "persistent"):
            if key in section.table:
                fix = "cannot be a default: move it to a [handlers.NAME] table."
                self.mistakes.add(section.file, ("defaults", key), fix)
        handler = self._handler_settings("", section)
        if daemon.django:
            env = handler.env | {"DJANGO_SETTINGS_MODULE": daemon.django}
            setup = handler.setup or "queued.django.project:set_up"
            handler = handler.model_copy(update={"env": env, "setup": setup})
        return _Defaults(handler, self._env_file(handler, section))

    def _handler(self, defaults: _Defaults, *layers: tuple[Handler, Section]) -> Handler:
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
        merged["shared_limit"] = self.limits.get(str(merged.get("limit") or ""))
        return own.model_copy(update=merged)

    def _handler_settings(self, name: str, section: Section) -> Handler:
        handler = self.validate(Handler, section, name=name, source=section.file)
        self.require_defined("queues", handler.queue, section, "queue")
        if handler.limit:
            self.require_defined("limits", handler.limit, section, "limit")
        for key in ("on_failure", "on_cancel"):
            if other := getattr(handler, key):
                self.handler_uses.append((other, section, key))
        return handler

    def _env_file(self, handler: Handler, section: Section) -> dict[str, str]:
        try:
            return read_env_file(handler.env_file) if handler.env_file else {}
        except ConfigError as error:
            self.mistakes.add(section.file, (*section.key, "env_file"), str(error))
            return {}

    def _schedule(self, name: str, section: Section) -> Schedule:
        # The placeholder lets the other keys be checked when `handler` is missing or unusable.
        stand_in = "?"
        schedule = self.validate(Schedule, section, name=name, handler=stand_in)
        if "handler" not in section.table:
            self.mistakes.add(section.file, section.key, 'has no handler: add handler = "NAME".')
        elif not self.awaits_tasks and (
            schedule.handler != stand_in or section.table["handler"] == stand_in
        ):
            self.require_defined("handlers", schedule.handler, section, "handler")
        self.require_one(section, "cron", "every", 'cron = "30 2 * * *"')
        if schedule.every and schedule.timezone != "UTC":
            self.mistakes.add(section.file, (*section.key, "timezone"), ZONE_WITHOUT_CRON)
        return schedule


@dataclass(frozen=True)
class _Defaults:
    handler: Handler
    from_env_file: dict[str, str]
