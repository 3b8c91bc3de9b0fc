"""Reads the jobs of Celery and of Django's tasks, without either library and without unpickling."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from queued.model.job import Job
from queued.store.driver.statement import Operation, execute

_MAX_ARGUMENTS = 50
_MAX_ARGUMENT_LENGTH = 2000
_MAX_LINE_LENGTH = 80
_MAX_SEARCHED = 20


@dataclass(frozen=True, slots=True)
class FrameworkTask:
    """A job as its framework names it."""

    framework: str
    call: str  # as in `shop.tasks.mail(7, to='ana')`
    task_id: str | None = None  # Celery's


def task_of(job: Job) -> FrameworkTask | None:
    """Returns None unless the job's payload has the shape that one of the frameworks gives it."""
    match job.payload:
        case {"celery": dict(), "args": list(args), "kwargs": dict(kwargs)}:
            return FrameworkTask("Celery", _call(job.name, _arguments(args, kwargs)), job.group_key)
        case {"celery": str(), "args": str(args), "kwargs": str(kwargs)}:
            # The body is not JSON, and these are the descriptions that its sender made.
            parts = [f"*{args}"] * (args not in ("()", "[]")) + [f"**{kwargs}"] * (kwargs != "{}")
            return FrameworkTask("Celery", _call(job.name, iter(parts)), job.group_key)
        case {"backend": str(), "args": list(args), "kwargs": dict(kwargs)}:
            name = str(job.payload.get("task", job.name))[:_MAX_ARGUMENT_LENGTH]
            return FrameworkTask("Django", _call(name, _arguments(args, kwargs)))
    return None


def celery_job(task_id: str) -> Operation[int | None]:
    """The newest job of a Celery task. Its id is the key of a group, with a job for each retry."""
    rows = yield from execute(
        """select id from unnest(array[%(id)s::text, lower(%(id)s::text)]) key, lateral (
            select id, payload from queued.job where group_key = key collate "C"
            order by group_key desc, id desc limit %(limit)s) newest
        where strpos(payload::text, '"celery":') > 0 and strpos(payload::text, key) > 0
        order by id desc limit 1""",
        id=task_id,
        limit=_MAX_SEARCHED,
    )
    return rows[0][0] if rows else None


def _arguments(args: list[object], kwargs: dict[str, object]) -> Iterator[str]:
    yield from map(_readable, args)
    yield from (f"{name}={_readable(value)}" for name, value in kwargs.items())


def _readable(value: object) -> str:
    match value:
        case {"__type__": str(kind), "__value__": inner}:  # kombu's JSON for a date or a Decimal
            return f"{kind}({inner!r})"
    return repr(value)


def _call(name: str, arguments: Iterator[str]) -> str:
    shown = [
        text if len(text) <= _MAX_ARGUMENT_LENGTH else f"{text[:_MAX_ARGUMENT_LENGTH]}…"
        for text in islice(arguments, _MAX_ARGUMENTS)
    ]
    shown += ["…"] * (next(arguments, None) is not None)
    if len(line := f"{name}({', '.join(shown)})") <= _MAX_LINE_LENGTH or not shown:
        return line
    return "\n".join([f"{name}(", *(f"    {text}," for text in shown), ")"])
