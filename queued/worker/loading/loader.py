"""Runs the application's set-up, and loads the handlers that the config names."""

from __future__ import annotations

import importlib
import os
import shutil
from collections.abc import Callable

from queued.errors import ConfigError
from queued.protocol.messages import HandlerSpec, Load
from queued.system import sandbox
from queued.system.os_text import encodable
from queued.worker.loading import imports
from queued.worker.loading.command import Command
from queued.worker.loading.handlers import LoadedHandler, adapt, resolve, with_middleware
from queued.worker.loading.problems import clashes, load_problem


def load_handlers(
    load: Load, write_output: Callable[[bytes, str], None]
) -> tuple[dict[str, LoadedHandler], dict[str, str]]:
    """Returns the handlers that loaded, and why each of the others did not."""
    return load_here(load, write_output, imports.add_folders(load.import_path))


def load_here(
    load: Load, write_output: Callable[[bytes, str], None], hidden: dict[str, str]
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
    for name, spec in load.handlers.items():
        try:
            if spec.imported_by:
                importlib.import_module(spec.imported_by)
            target = resolve(spec.call) if spec.call else _command(spec, write_output)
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


def _command(spec: HandlerSpec, write_output: Callable[[bytes, str], None]) -> Command:
    arguments = list(spec.command or ())
    if shutil.which(encodable(arguments[0])) is None:
        problem = f"the program {arguments[0]!r} is missing or not executable."
        raise ConfigError((problem + sandbox.for_file(arguments[0])).removesuffix("."))
    return Command(arguments, write_output)
