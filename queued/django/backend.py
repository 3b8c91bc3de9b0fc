"""Stores tasks and reads their results, over Django's own database connection."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections
from django.utils import timezone
from django.utils.module_loading import import_string

from queued.client import calls, enqueueing
from queued.config.locate import find_database
from queued.django import project, results
from queued.django.framework import (
    BaseTaskBackend,
    InvalidTask,
    TaskResultDoesNotExist,
    base,
    signals,
)
from queued.errors import JobNotFound
from queued.store.driver import adapters
from queued.store.driver.session import drive
from queued.store.driver.statement import Operation

T = TypeVar("T")

_HANDLER = "django"
_OPTIONS = ("database", "schema", "packages")


def shared_handler(queue_name: str) -> str:
    """The handler of a queue's jobs whose payloads name their task."""
    return _HANDLER if queue_name == base.DEFAULT_TASK_QUEUE_NAME else f"{_HANDLER}.{queue_name}"


def _is_shared(name: str) -> bool:
    return name.partition(".")[0] == _HANDLER


class QueuedBackend(BaseTaskBackend):  # type: ignore[misc]
    """The `BACKEND` of an entry in `TASKS`."""

    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    owner: str | None = None  # Required by `Caller`. The backend can reach all jobs.
    tenant: str | None = None

    def __init__(self, alias: str, params: Mapping[str, Any]) -> None:
        super().__init__(alias, params)
        where = f"TASKS[{alias!r}]['OPTIONS']"
        for key in self.options.keys() - _OPTIONS:
            raise ImproperlyConfigured(f"{where} has {key!r}, and takes {', '.join(_OPTIONS)}.")
        if isinstance(self.options.get("packages"), str):
            raise ImproperlyConfigured(f"{where}['packages'] must be a list of names.")
        self._database = find_database(dsn="", schema=self.options.get("schema"))

    def enqueue(
        self, task: base.Task, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> base.TaskResult:
        self.validate_task(task)
        declared = self.find_task(task.module_path)  # Fail now if a worker would refuse the task.
        payload = {
            "args": results.as_json(args),
            "kwargs": results.as_json(kwargs),
            "backend": self.alias,
        }
        name, queue = task.module_path, None
        if not apps.is_installed(project.APP):  # No daemon looks for this project's tasks.
            name, payload["task"] = shared_handler(task.queue_name), task.module_path
        elif task.queue_name != declared.queue_name:  # Otherwise the config may move the task.
            queue = payload["queue"] = task.queue_name
        job_id = self._perform(
            enqueueing.enqueue(
                self,
                name,
                payload,
                queue=queue,
                priority=int(task.priority),
                # Without USE_TZ, run_after may be naive and in the process's time zone.
                run_at=task.run_after and task.run_after.astimezone(),
            )
        )
        result = results.make(
            task, job_id, payload, base.TaskResultStatus.READY, enqueued_at=timezone.now()
        )
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> base.TaskResult:
        try:
            job = self._perform(calls.get(self, int(result_id)))
            task = self.task_of(job.name, job.payload)
        except (ValueError, JobNotFound, InvalidTask) as error:
            raise TaskResultDoesNotExist(result_id) from error
        return results.of_job(task, job)

    def task_of(self, name: str, payload: object) -> base.Task:
        """Returns the task that a job names. The payload is untrusted: any producer can set it."""
        match {"args": [], "kwargs": {}, **payload} if isinstance(payload, dict) else None:
            case {"task": str(path), "args": list(), "kwargs": dict()} if _is_shared(name):
                task = self.find_task(path)
                queue_name = name.partition(".")[2] or base.DEFAULT_TASK_QUEUE_NAME
            case {"args": list(), "kwargs": dict(), **others}:
                task = self.find_task(name)
                queue_name = str(others.get("queue", task.queue_name))
            case _:
                raise InvalidTask('The payload needs a list of "args" and an object of "kwargs".')
        return replace(task, backend=self.alias, queue_name=queue_name)

    def find_task(self, path: str) -> base.Task:
        # Importing a module runs its code, so a job can have only the project's own imported.
        is_loaded = path.rpartition(".")[0] in sys.modules
        if "__main__" in path.split(".") or not (is_loaded or path.startswith(self._packages())):
            raise InvalidTask(
                f"{path} is outside the project's package and INSTALLED_APPS. If it is a task, "
                f"name its package in TASKS[{self.alias!r}]['OPTIONS']['packages']."
            )
        try:
            task = import_string(path)
        except ImportError as error:
            raise InvalidTask(f"{path} cannot be imported ({error}).") from error
        if not isinstance(task, base.Task):
            raise InvalidTask(f"{path} is not a task: only what @task has made can be run.")
        return task

    def _packages(self) -> tuple[str, ...]:
        names = [app.name for app in apps.get_app_configs()]
        names += [project.package(), *self.options.get("packages", ())]
        return tuple(f"{name}." for name in names)

    def _perform(self, operation: Operation[T]) -> T:
        connection = connections[self.options.get("database", DEFAULT_DB_ALIAS)]
        return drive(
            operation,
            lambda statement: adapters.run(
                statement._replace(connection=connection), self._database
            ),
        )
