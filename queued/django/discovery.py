"""Finds a project's tasks. It runs in the process that imports the application for the daemon."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from inspect import unwrap
from pathlib import Path
from typing import Any

from django.apps import apps
from django.conf import settings
from django.utils.module_loading import module_has_submodule

from queued.config.locate import configured_dsn, configured_schema
from queued.django import project
from queued.errors import ConfigError
from queued.protocol.tasks import DeclaredTask, Found
from queued.store.driver.dsn import parse
from queued.worker.loading.handlers import resolve

_RUN = "queued.django.worker:run_task"
_CELERY_TRANSPORT = "queued.celery:Transport"
_TASK_DECORATOR = re.compile(rb"^@(?:\w+\.)*(?:shared_)?task\b", re.MULTILINE)
_NOT_SEARCHED = re.compile(r"tests?|test_.*|.*_tests?|conftest|migrations|node_modules|__main__")


def find(_settings_module: str) -> Found:
    """Reports the tasks of `django.tasks`, and imports the modules that have the other kinds."""
    project.set_up()
    warnings = [*_import_task_modules(), *_database_warnings()]
    if not project.backends():
        return Found([], [], warnings)
    from queued.django.backend import shared_handler
    from queued.django.framework import base, task_backends

    tasks = []
    queues = {name for alias in project.backends() for name in task_backends[alias].queues}
    for module, attribute, task in _module_attributes(base.Task):
        if task.module_path == (name := f"{module}.{attribute}"):
            file = unwrap(task.func).__code__.co_filename
            tasks.append(DeclaredTask(name, _RUN, module, file, {"queue": task.queue_name}))
            queues.add(task.queue_name)
    for queue in sorted(queues):
        tasks.append(
            DeclaredTask(shared_handler(queue), _RUN, project.APP, __file__, {"queue": queue})
        )
    return Found(tasks, sorted(queues), warnings)


def find_celery(_settings_module: str) -> Found:
    """Reports the tasks of the project's Celery application, if queued is its broker."""
    project.set_up()
    package = import_module(project.package())
    if module_has_submodule(package, "celery"):
        import_module(f"{package.__name__}.celery")
    paths: dict[int, str] = {}
    for module, attribute, app in _module_attributes(
        getattr(sys.modules.get("celery"), "Celery", ())
    ):
        if not module.startswith("celery.") and app.conf.broker_transport == _CELERY_TRANSPORT:
            paths.setdefault(id(app), f"{module}:{attribute}")
    if len(paths) > 1:
        both = " and ".join(paths.values())
        raise ConfigError(f"{both} are Celery applications: choose one with daemon.celery")
    return find_named_celery(*paths.values()) if paths else Found([], [], [])


def find_named_celery(path: str) -> Found:
    """Workers import each task's module, since Celery's own search may not reach it."""
    found: Found = resolve("queued.celery.discovery:find")(path)
    tasks = resolve("queued.celery.application:load")(path).tasks
    modules = {name: task.__module__ for name, task in tasks.items()}
    return found._replace(
        tasks=[
            each._replace(imported_by=module)
            if (module := modules.get(each.name)) in sys.modules
            else each
            for each in found.tasks
        ]
    )


def _import_task_modules() -> Iterator[str]:
    """Imports each module that may define a task, and yields the warnings."""
    packages = [app.name for app in apps.get_app_configs()]
    packages.append(project.package())
    for entry in project.backends().values():
        packages += entry.get("OPTIONS", {}).get("packages", ())
    if urls := getattr(settings, "ROOT_URLCONF", None):
        import_module(urls)
    for name in dict.fromkeys(packages):
        package = import_module(name)
        modules = set(_with_decorators(name))
        if module_has_submodule(package, "tasks"):
            modules.add(f"{name}.tasks")
        for module in sorted(modules):
            try:
                import_module(module)
            except Exception as error:
                if project.is_own(package.__file__ or next(iter(package.__path__))):
                    raise
                # It may belong to a part of that package that this project does not use.
                yield f"{module} cannot be imported, so its tasks are not served: {error!r}."


def _with_decorators(package: str) -> Iterator[str]:
    """Reads the source, because importing every module of every app would be slow and unsafe."""
    spec = find_spec(package)
    for root in (spec and spec.submodule_search_locations) or ():
        for folder, folders, files in os.walk(root):
            folders[:] = filter(_is_searched, folders)
            for file in (Path(folder, each) for each in files if each.endswith(".py")):
                with suppress(OSError):
                    if _is_searched(file.stem) and _TASK_DECORATOR.search(file.read_bytes()):
                        parts = file.relative_to(root).with_suffix("").parts
                        yield ".".join((package, *parts)).removesuffix(".__init__")


def _is_searched(name: str) -> bool:
    return name.isidentifier() and not _NOT_SEARCHED.fullmatch(name)


def _module_attributes(kind: Any) -> Iterator[tuple[str, str, Any]]:
    """Each instance of `kind` at the top level of a loaded module, with the module and its name."""
    for name, module in sorted(sys.modules.copy().items()):
        for attribute, value in list(getattr(module, "__dict__", {}).items()):
            if issubclass(type(value), kind):  # `isinstance` would evaluate lazy objects.
                yield name, attribute, value


def _database_warnings() -> Iterator[str]:
    with suppress(ConfigError):  # Only the daemon may be able to read its DSN.
        if (ours := project.database()) and (dsn := configured_dsn(None)):
            pairs: dict[str, list[Any]] = {
                "database": [parse(each).get("dbname") for each in (ours.dsn, dsn)],
                "schema": [ours.schema, configured_schema(None)],
            }
            for kind, (stored, served) in pairs.items():
                if stored and served and stored != served:
                    yield (
                        f"Django stores tasks in the {kind} {stored}, and the daemon serves "
                        f"{served}: remove [database], or make it match the settings."
                    )
