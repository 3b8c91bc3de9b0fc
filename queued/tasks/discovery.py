"""Imports the application, and reports its tasks and the jobs that do not fit them.

The daemon runs this in a process of its own, because it imports none of the application's code.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from importlib import import_module
from importlib.util import find_spec
from inspect import unwrap
from typing import Any

from queued.errors import ConfigError, InvalidValue
from queued.protocol.tasks import DeclaredTask, Found, Jobs, Misfit, TaskReport, TaskSearch
from queued.system.os_text import encodable
from queued.worker import responses
from queued.worker.loading import imports
from queued.worker.loading.handlers import TypedHandler, resolve
from queued.worker.loading.problems import load_problem


def main(search_json: str, report_fd: str) -> None:
    del sys.argv[1:]
    os.set_inheritable(int(report_fd), False)
    with open(int(report_fd), "r+") as file:
        jobs = json.load(file)
        report = _search(TaskSearch(*json.loads(search_json)))
        if not report.problems:
            report = report._replace(misfits=_misfits(report.tasks, jobs))
        file.seek(0)
        file.truncate()
        json.dump(report, file)
    os._exit(0)  # The application may have started threads that never end.


def _search(search: TaskSearch) -> TaskReport:
    hidden = imports.add_folders(search.import_path)
    if search.modules and not find_spec("pydantic"):
        fix = "install it there, or name another interpreter as daemon.python"
        return TaskReport([], [("", f"tasks need pydantic, which {sys.executable} lacks: {fix}")])
    found: list[DeclaredTask] = []
    problems = []
    try:
        from queued.tasks import task

        defined = task.collected = []
        os.chdir(encodable(search.directory))
        if search.setup:
            resolve(search.setup)()
    except BaseException as error:
        problem = load_problem(error, search.import_path, hidden)
        return TaskReport([], [("", f"the set-up for tasks failed: {problem}")])
    for module in search.modules:
        try:
            if module.partition(".")[0] in hidden:  # Its import would succeed, and find no task.
                raise ConfigError("another module has that name")
            import_module(module)
            new, defined[:] = list(defined), []
            found += [_declared(each, module) for each in new]
        except BaseException as error:
            problem = load_problem(error, search.import_path, hidden)
            problems.append(("", f"cannot load {module}: {problem}"))
    if search.modules and not found and not problems:
        problems.append(("", f"{', '.join(search.modules)}: no function there has @queued.task"))
    queues: list[str] = []
    warnings: list[str] = []
    for finder, argument in search.finders:
        try:
            other: Found = resolve(finder)(argument)
            new, defined[:] = list(defined), []
            found += [*other.tasks, *(_declared(each, each.__module__) for each in new)]
            queues += other.queues
            warnings += other.warnings
        except BaseException as error:
            problem = load_problem(error, search.import_path, hidden)
            problems.append((argument, f"cannot load {argument}: {problem}"))
    return TaskReport(found, problems, queues=tuple(queues), warnings=tuple(warnings))


def _misfits(tasks: list[DeclaredTask], jobs: Jobs) -> tuple[Misfit, ...]:
    """Converts each payload as a worker would, and calls no task."""
    names = {name for _, name, _ in jobs}
    loaded = {each.name: resolve(each.call) for each in tasks if each.name in names}
    found: dict[str, Misfit] = {}
    for job_id, name, payload in jobs:
        is_typed = isinstance(loaded.get(name), TypedHandler)
        if is_typed and (problem := _problem_with(loaded[name], payload)):
            first = found.get(name) or Misfit(name, 0, job_id, problem)
            found[name] = first._replace(jobs=first.jobs + 1)
    return tuple(found.values())


def _problem_with(task: Any, payload: str) -> str | None:
    try:
        task.converter.decode_arguments(payload)
    except InvalidValue as error:
        return str(error).removeprefix(f"{task.name}: ")
    except Exception as error:  # Its message may quote the payload.
        return f"converting its arguments raised {type(error).__name__}."
    return None


def _declared(task: Any, imported_by: str) -> DeclaredTask:
    settings = {key: _as_setting(value) for key, value in task.settings.items()}
    for key in ("on_failure", "on_cancel"):
        if isinstance(hook := task.settings.get(key), type(task)):
            settings[key] = hook.name
    file = unwrap(task.function).__code__.co_filename
    return DeclaredTask(task.name, _import_path(task), imported_by, file, settings)


def _import_path(task: Any) -> str:
    for module in (task.__module__, *sys.modules):
        with suppress(KeyError, TypeError):
            for attribute, value in list(vars(sys.modules[module]).items()):
                if value is task:
                    return f"{module}:{attribute}"
    raise ConfigError(
        f"workers cannot find the task {task.name}. Define it once, at the top level of its "
        "module, with @queued.task above any other decorator"
    )


def _as_setting(value: object) -> object:
    """A decorator's value as TOML would give it. The config's checks refuse what has no form."""
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, type) and issubclass(value, BaseException):
        return responses.full_name(value)
    if isinstance(value, Mapping):
        return {str(key): _as_setting(item) for key, item in value.items()}
    if isinstance(value, (Sequence, set, frozenset)):
        return [_as_setting(item) for item in value]
    if callable(value) and hasattr(value, "__qualname__"):
        return f"{value.__module__}:{value.__qualname__}"
    return [None]
