"""Gives every kind of handler the one shape that a worker calls."""

from __future__ import annotations

import importlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from queued.errors import ConfigError
from queued.protocol.messages import HandlerSpec
from queued.worker.loading import middleware, problems
from queued.worker.programs.command import Program
from queued.worker.signatures import signature_of

MAKE_IT_A_TASK = "decorate it with @queued.task, and list its module in [daemon] tasks"


class LoadedHandler(NamedTuple):
    call: Callable[..., Any]  # It takes the payload, and `job=` if it wants that.
    wants_job: bool
    is_async: bool
    wraps_async: bool  # It is an async function behind a plain decorator.
    is_command: bool
    retry_on: tuple[str, ...]
    max_attempts: int
    middleware: tuple[middleware.Middleware, ...] = ()
    # For a task: its keyword arguments from its payload's text, and its result as JSON.
    decode_arguments: Callable[[str], dict[str, Any]] | None = None
    encode_result: Callable[[Any], str | None] | None = None


class TypedHandler(ABC):
    """What a worker needs of a task."""

    name: str
    settings: Mapping[str, object]
    function: Callable[..., Any]

    @abstractmethod
    def conversions(self) -> tuple[Callable[[str], dict[str, Any]], Callable[[Any], str | None]]:
        """Returns `decode_arguments` and `encode_result`, or raises ConfigError."""


class _Callable(NamedTuple):
    call: Callable[..., Any]
    wants_job: bool
    is_async: bool
    wraps_async: bool = False


def resolve(path: str) -> Any:
    module, _, attributes = path.partition(":")
    found: Any = importlib.import_module(module)
    for name in attributes.split("."):
        found = getattr(found, name)
    if not callable(found):
        raise ConfigError(f"{path} is a {type(found).__name__}, not a function or a class")
    return found


def adapt(target: Any, spec: HandlerSpec) -> LoadedHandler:
    """Gives a function, a class, a task or a command the one shape that `execute` calls."""
    is_task = isinstance(target, TypedHandler)
    decode_arguments, encode_result = target.conversions() if is_task else (None, None)
    return LoadedHandler(
        **_adapt_callable(target)._asdict(),
        decode_arguments=decode_arguments,
        encode_result=encode_result,
        is_command=isinstance(target, Program),
        retry_on=spec.retry_on,
        max_attempts=spec.max_attempts,
    )


def with_middleware(
    handler: LoadedHandler, entries: Sequence[str | middleware.Middleware]
) -> LoadedHandler:
    """Each entry is a middleware, or its "module:name"."""
    loaded = []
    for entry in entries:
        name = entry if isinstance(entry, str) else getattr(entry, "__name__", repr(entry))
        try:
            target = resolve(entry) if isinstance(entry, str) else entry
        except Exception as error:
            problem = problems.explain(error, [])
            raise ConfigError(f"its middleware {name} does not load: {problem}") from error
        loaded.append(middleware.checked(target, name, handler.is_async))
    return handler._replace(middleware=tuple(loaded))


def _adapt_callable(target: Any) -> _Callable:
    if inspect.isclass(kind := target.func if isinstance(target, partial) else target):
        return _adapt_class(kind, target)
    if isinstance(target, TypedHandler):
        target = target.function
        adapted = _Callable(target, False, _is_async(target))
    else:
        adapted = _adapt_function(target)
    wraps_async = not adapted.is_async and inspect.iscoroutinefunction(inspect.unwrap(target))
    return adapted._replace(wraps_async=wraps_async)


def _adapt_function(target: Any) -> _Callable:
    try:
        signature = signature_of(target)
    except ValueError:  # written in C
        return _Callable(target, False, False)
    wrapper = _wrapper_signature(target)
    if wrapper and all(p.kind is not p.VAR_POSITIONAL for p in wrapper.parameters.values()):
        passes_job = "job" in signature.parameters and _accepts(wrapper, None, job=None)
        signature = signature if passes_job and "job" not in wrapper.parameters else wrapper
    wants_job = "job" in signature.parameters
    extra = {"job": None} if wants_job else {}
    if _accepts(signature, None, **extra):
        return _Callable(target, wants_job, _is_async(target))
    if _accepts(signature, **extra):
        return _Callable(lambda _, **job: target(**job), wants_job, _is_async(target))
    if wrapper and _accepts(wrapper, None, **extra):  # The decorator supplies the other arguments.
        return _Callable(target, wants_job, _is_async(target))
    raise ConfigError(
        f"it takes {signature}, and a handler takes (payload) or (payload, job). "
        f"To pass it arguments, {MAKE_IT_A_TASK}"
    )


def _adapt_class(target: Any, build: Callable[..., Any]) -> _Callable:
    if not callable(getattr(target, "handle", None)):
        raise ConfigError(f"the class {target.__name__} has no handle() method")

    def call(payload: Any, **job: Any) -> Any:
        if not isinstance(payload, dict):
            raise TypeError(f"{target.__name__} is built from a payload that is a JSON object")
        return build(**payload).handle(**job)

    wants_job = "job" in signature_of(target.handle).parameters
    return _Callable(call, wants_job, _is_async(target.handle))


def _wrapper_signature(target: Any) -> inspect.Signature | None:
    """What a decorated function really takes. `functools.wraps` shows what the inner one takes."""
    try:
        return (
            signature_of(target, follow_wrapped=False) if hasattr(target, "__wrapped__") else None
        )
    except ValueError:  # written in C
        return None


def _accepts(signature: inspect.Signature, *args: object, **kwargs: object) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _is_async(target: Any) -> bool:
    if inspect.isgeneratorfunction(target) or inspect.isasyncgenfunction(target):
        raise ConfigError("it is a generator, so calling it would run none of its code")
    return any(map(inspect.iscoroutinefunction, (target, type(target).__call__)))
