"""Runs the application's set-up, and loads the handlers that the config names."""

from __future__ import annotations

import importlib
import os
import shutil
from collections.abc import Mapping

from queued.errors import ConfigError
from queued.protocol.messages import HandlerSpec, Load
from queued.system import sandbox
from queued.system.os_text import encodable
from queued.worker.loading import imports
from queued.worker.loading.handlers import LoadedHandler, adapt, resolve, with_middleware
from queued.worker.loading.problems import clashes, load_problem
from queued.worker.programs.command import Command, Program
from queued.worker.programs.process import WriteOutput


def load_handlers(
    load: Load, write_output: WriteOutput
) -> tuple[dict[str, LoadedHandler], dict[str, str]]:
    """Returns the handlers that loaded, and why each of the others did not."""
    return load_here(load, write_output, imports.add_folders(load.import_path))


def load_here(
    load: Load, write_output: WriteOutput, hidden: dict[str, str]
) -> tuple[dict[str, LoadedHandler], dict[str, str]]:
    """The same with the import system as it is. `hidden` is what `imports.add_folders` returns."""
    handlers, problems = {}, {}
    try:
        os.chdir(encodable(load.directory))
        if load.setup:
            resolve(load.setup)()
    except BaseException as error:
        problem = f"its set-up failed: {load_problem(error, load.import_path, hidden)}"
        return {}, dict.fromkeys(load.handlers, problem)
    programs = _Programs(load.daemon_folder, write_output)
    for name, spec in load.handlers.items():
        try:
            if spec.imported_by:
                importlib.import_module(spec.imported_by)
            target = resolve(spec.call) if spec.call else programs.get(spec)
            handlers[name] = with_middleware(adapt(target, spec), spec.middleware)
        except BaseException as error:
            problems[name] = load_problem(error, load.import_path, hidden)
    if load.is_check:
        from queued.worker.loading import mistakes

        unnamed = [] if problems else clashes(hidden)
        for name in handlers:
            if found := [*mistakes.in_handler(name, load.handlers[name]), *unnamed]:
                problems[name], unnamed = ". ".join(found), []
    return handlers, problems


class _Programs:
    """Makes each program once, however many handlers have it."""

    def __init__(self, folder: str, write_output: WriteOutput) -> None:
        self._folder = folder
        self._write_output = write_output
        self._made: dict[tuple[str, ...], Program | ConfigError] = {}

    def get(self, spec: HandlerSpec) -> Program:
        if (command := tuple(spec.command or ())) not in self._made:
            try:
                self._made[command] = self._make(list(command), spec.persistent)
            except ConfigError as error:
                self._made[command] = error
        if isinstance(made := self._made[command], ConfigError):
            raise made
        return made

    def _make(self, arguments: list[str], is_persistent: bool) -> Program:
        if shutil.which(encodable(arguments[0])) is None:
            problem = f"the program {arguments[0]!r} is missing or not executable."
            raise ConfigError((problem + sandbox.for_file(arguments[0])).removesuffix("."))
        if not is_persistent:
            return Command(arguments, self._write_output, self._folder)
        from queued.worker.programs.persistent import PersistentProgram

        return PersistentProgram(arguments, self._write_output)


def program_of(handlers: Mapping[str, LoadedHandler]) -> Program | None:
    """A worker has programs or Python code, and a persistent program has its worker to itself."""
    return next((each.call for each in handlers.values() if isinstance(each.call, Program)), None)
