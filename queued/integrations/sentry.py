"""Sends one event for a handler's exception, and gives each job a scope of its own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sentry_sdk
from sentry_sdk import isolation_scope  # It is missing before version 2.

from queued.errors import JobCancelled
from queued.integrations import Attempt
from queued.model.outcome import EarlyResponse, is_suspension


def is_set_up() -> bool:
    return sentry_sdk.get_client().is_active()


@contextmanager
def middleware(attempt: Attempt) -> Iterator[None]:
    job = attempt.job
    with isolation_scope() as scope:
        if not attempt.late_ns:
            scope.clear_breadcrumbs()
        scope.set_tag("queued.handler", job.name)
        scope.set_tag("queued.job_id", str(job.id))
        scope.set_tag("queued.attempt", str(job.attempt))
        scope.add_error_processor(_unless_suspension)
        scope.add_event_processor(_unless_django_outcome)
        scope.add_event_processor(_without_payloads)
        try:
            yield
        except (JobCancelled, EarlyResponse):
            raise
        except Exception as error:
            sentry_sdk.capture_exception(error)
            raise


def _unless_suspension(event: Any, exc_info: Any) -> Any:
    """Other code may report one, as `asyncio.run` does through `logging` when it shuts down."""
    return None if is_suspension(exc_info[1]) else event


def _unless_django_outcome(event: Any, hint: Any) -> Any:
    """Django logs an error for each task that did not succeed, even with no exception to report."""
    if event.get("logger") not in ("django.tasks", "django_tasks"):
        return event
    error = (hint.get("exc_info") or (None, None))[1]
    return None if error is None or isinstance(error, (JobCancelled, EarlyResponse)) else event


def _without_payloads(event: Any, _hint: object) -> Any:
    """Sentry sends each frame's variables, and any of them may hold a part of a payload."""
    for kind in ("exception", "threads"):
        for entry in event.get(kind, {}).get("values", ()):
            frames = (entry.get("stacktrace") or {}).get("frames", [])
            frames[:] = [f for f in frames if not (f.get("module") or "").startswith("queued.")]
            for frame in frames:
                frame.pop("vars", None)
    return event


def flush(timeout_s: float) -> None:
    sentry_sdk.flush(timeout_s)
