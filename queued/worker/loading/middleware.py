"""Middleware: functions that take the job and return a context manager to run its handler in."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from queued.errors import ConfigError
from queued.worker.signatures import signature_of

Middleware = Callable[[Any], Any]


def checked(middleware: Middleware, name: str, is_async: bool) -> Middleware:
    """Raises ConfigError if the middleware cannot work with its handler. It does not call it."""
    if problem := _problem(middleware, is_async):
        raise ConfigError(f"its middleware {name} {problem}")
    return middleware


def _problem(middleware: Middleware, is_async: bool) -> str | None:
    if inspect.isgeneratorfunction(middleware):
        return "is a generator: decorate it with @contextmanager"
    if inspect.isasyncgenfunction(middleware) or inspect.iscoroutinefunction(middleware):
        return "must yield once, and be decorated with @asynccontextmanager"
    if inspect.isclass(middleware):
        needs_loop = not hasattr(middleware, "__enter__")
        if needs_loop and not hasattr(middleware, "__aenter__"):
            return "is a class that is not a context manager"
    else:
        needs_loop = inspect.isasyncgenfunction(inspect.unwrap(middleware))
    if needs_loop and not is_async:
        return "is async, and the handler is not: @contextmanager works for both kinds"
    try:
        signature_of(middleware).bind(None)
    except TypeError:
        return "must take one argument, the job"
    except ValueError:  # written in C
        pass
    return None


async def run_inside(
    layers: Sequence[Callable[[], Any]], call: Callable[[], Awaitable[object]], is_async: bool
) -> object:
    """Awaits `call` inside the context manager of each layer. The first is outermost."""
    if not layers:
        return await call()
    manager = layers[0]()
    if is_async and hasattr(manager, "__aenter__"):
        async with manager:
            return await run_inside(layers[1:], call, is_async)
    elif hasattr(manager, "__enter__"):
        with manager:
            return await run_inside(layers[1:], call, is_async)
    else:
        kind = type(manager).__name__
        raise TypeError(f"A middleware returned {kind}, not a context manager for this handler.")
    return None  # The middleware has suppressed an exception.
