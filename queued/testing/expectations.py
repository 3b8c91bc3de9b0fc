"""Which jobs `assert_enqueued` and `assert_not_enqueued` mean."""

from __future__ import annotations

import inspect
from typing import Any

from queued.model.job import Job
from queued.tasks.task import Task
from queued.worker.signatures import signature_of

_ANY_PAYLOAD = object()
_JOBS_SHOWN = 20


class Expectation:
    """A name and perhaps a payload, or a task and some of its arguments, and values of fields."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._task: Task[..., Any, Any] | None = None
        self._arguments: dict[str, Any] = {}
        if args and isinstance(task := args[0], Task):
            signature = signature_of(task.function)
            takes_any = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
            named = {
                key: value
                for key, value in kwargs.items()
                if key in signature.parameters or (takes_any and key not in Job.__annotations__)
            }
            self._task = task
            self._arguments = dict(signature.bind_partial(*args[1:], **named).arguments)
            self._fields = {"name": task.name} | {k: kwargs[k] for k in kwargs if k not in named}
        else:
            self._fields = _plain_fields(*args, **kwargs)
        for key in self._fields.keys() - Job.__annotations__.keys():
            also = f"{self._task.name} has no argument {key}. " if self._task else ""
            known = ", ".join(Job.__annotations__)
            raise TypeError(f"{also}A job has no field {key}. It has: {known}.")

    def check(self, count: int, jobs: list[Job]) -> list[Job]:
        """Returns the jobs that match, and fails unless there are this many."""
        __tracebackhide__ = True
        found = list(filter(self._matches, jobs))
        if len(found) != count:
            shown = dict.fromkeys(["id", *self._fields, "payload"])
            lines = [
                f"\n  {_format({key: getattr(job, key) for key in shown})}"
                for job in (found or jobs)[-_JOBS_SHOWN:]
            ]
            wanted = ", ".join(filter(None, map(_format, (self._fields, self._arguments))))
            raise AssertionError(
                f"Expected {'one' if count else 'no'} job with {wanted}, and found "
                f"{len(found)} among {len(jobs)}.{''.join(lines)}"
            )
        return found

    def _matches(self, job: Job) -> bool:
        if not all(getattr(job, key) == value for key, value in self._fields.items()):
            return False
        if self._task is None or not self._arguments:
            return True
        return self._task.converter.has_arguments(job.payload, self._arguments)


def _plain_fields(name: str, payload: object = _ANY_PAYLOAD, **fields: Any) -> dict[str, Any]:
    if not isinstance(name, str):  # No job would match, so `assert_not_enqueued` could not fail.
        kind = "a plain function" if inspect.isfunction(name) else type(name).__name__
        raise TypeError(f"Give a handler's name or a task, and not {kind}.")
    return {"name": name, **fields} | ({} if payload is _ANY_PAYLOAD else {"payload": payload})


def _format(values: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value!r:.200}" for key, value in values.items())
