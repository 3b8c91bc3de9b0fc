"""Middleware that queued adds by itself for the libraries that the application uses.

A module here is imported only after the application has imported its library, so no library is a
dependency. Each has `is_set_up()` and `middleware(attempt)`, and may have `flush(timeout_s)`.
One with transactions also has `LIBRARY`, `begin_step(step)` and `has_open_writes(step)`.
"""

from __future__ import annotations

import importlib
import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import ModuleType
from typing import Protocol

from queued.integrations.import_hook import when_imported
from queued.model.calling_job import RunningStep

# The library's module, and ours. The first is outermost, so that Sentry's event has the job's span.
_MODULES = {
    "opentelemetry.trace": "opentelemetry",
    "sentry_sdk": "sentry",
    "django.db": "django",
    "sqlalchemy": "sqlalchemy",
}
_LIBRARIES = tuple(_MODULES)
_WITH_TRANSACTIONS = ("django.db", "sqlalchemy")
_FLUSH_TIMEOUT_S = 1.5  # The supervisor kills a worker two seconds after dismissing it.
_none_imported = sys.modules.keys().isdisjoint


class AttemptedJob(Protocol):
    """What integrations use of a job's context."""

    id: int
    name: str
    attempt: int
    meta: dict[str, str]


#: False where jobs run in the application's own process, as they do in its tests.
in_worker = False
#: Returns the job that the calling thread works for. The code that runs jobs replaces it.
find_job: Callable[[], AttemptedJob | None] = lambda: None  # noqa: E731


class Attempt:
    """What an integration's middleware is given."""

    def __init__(
        self,
        job: AttemptedJob,
        is_async: bool,
        has_executor_calls: Callable[[], bool],
        late_ns: int = 0,
    ) -> None:
        self.job = job
        self.is_async = is_async
        self.has_executor_calls = has_executor_calls
        # If the handler itself has set the library up, the middleware runs after it, and this is
        # how long the handler ran. The handler's exception is still raised inside the middleware.
        self.late_ns = late_ns
        self.completed = False  # It is set before the middleware exits.


def active() -> tuple[ModuleType, ...]:
    """The integrations whose libraries are set up. Every job calls this."""
    _watch_imports()
    if _none_imported(_LIBRARIES):
        return ()
    modules = [_load(name) for library, name in _MODULES.items() if library in sys.modules]
    return tuple(module for module in modules if module and module.is_set_up())


def begin_step(step: RunningStep) -> None:
    """Call it before a step's function, and `library_with_open_writes` after it."""
    for module in _with_transactions():
        with logging_errors(f"look at the transactions of {module.LIBRARY}"):
            module.begin_step(step)


def library_with_open_writes(step: RunningStep) -> str | None:
    """The name of a library that has not committed what the step wrote, if there is one."""
    for module in _with_transactions():
        with logging_errors(f"look at the transactions of {module.LIBRARY}"):
            if module.has_open_writes(step):
                return str(module.LIBRARY)
    return None


def _with_transactions() -> list[ModuleType]:
    modules = [_load(_MODULES[each]) for each in _WITH_TRANSACTIONS if each in sys.modules]
    return [module for module in modules if module]


def enter_worker() -> None:
    """A worker calls this before it imports the application."""
    global in_worker
    in_worker = True
    _watch_imports()


@cache
def _watch_imports() -> None:
    """A handler may import a library itself, and begin a transaction in the next line."""
    for library in _WITH_TRANSACTIONS:
        when_imported(library, partial(_load, _MODULES[library]))


@cache
def _load(name: str) -> ModuleType | None:
    with logging_errors(f"use this version of {name}"):
        return importlib.import_module(f"{__name__}.{name}")
    return None


@contextmanager
def logging_errors(action: str) -> Iterator[None]:
    """An integration's own failure must not change a job's outcome."""
    try:
        yield
    except Exception:
        logging.getLogger(__name__).warning("queued could not %s.", action, exc_info=True)


def current_trace() -> dict[str, str]:
    """The W3C trace context of the current OpenTelemetry span, or nothing."""
    module = _load("opentelemetry") if "opentelemetry.trace" in sys.modules else None
    return module.current_trace() if module else {}


def flush() -> None:
    """Sends the events and spans that are still buffered, before the process ends.

    It uses threads, because an exporter may ignore its timeout, and because a signal handler may
    have interrupted code that holds the library's locks.
    """
    threads = [
        threading.Thread(target=module.flush, args=(_FLUSH_TIMEOUT_S,), daemon=True)
        for module in active()
        if hasattr(module, "flush")
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(_FLUSH_TIMEOUT_S)
