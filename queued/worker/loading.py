"""Finds the code that the config names."""

from __future__ import annotations

import importlib
import inspect
import os
import shutil
import sys
import time
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from typing import Any, NamedTuple

from queued.errors import ConfigError
from queued.protocol.messages import HandlerSpec, Load
from queued.system import sandbox
from queued.worker import responses
from queued.worker.command import Command


class LoadedHandler(NamedTuple):
    call: Callable[..., Any]  # It takes the payload, and `job=` if it wants that.
    wants_job: bool
    is_async: bool
    is_command: bool
    retry_on: tuple[str, ...]
    max_attempts: int


class _Callable(NamedTuple):
    call: Callable[..., Any]
    wants_job: bool
    is_async: bool


def load_handlers(
    load: Load, write_output: Callable[[bytes, str], None]
) -> tuple[dict[str, LoadedHandler], dict[str, str]]:
    """Returns the handlers that loaded, and why each of the others did not."""
    handlers, problems = {}, {}
    sys.path[:0] = load.import_path
    _cache_only_settled_code()
    try:
        os.chdir(load.directory)
        if load.setup:
            resolve(load.setup)()
    except BaseException as error:
        problem = f"its set-up failed: {_problem(error, load.import_path)}"
        return {}, dict.fromkeys(load.handlers, problem)
    for name, spec in load.handlers.items():
        try:
            target = resolve(spec.call) if spec.call else _command(spec, write_output)
            handlers[name] = adapt(target, spec)
        except BaseException as error:
            problems[name] = _problem(error, load.import_path)
    return handlers, problems


def _problem(error: BaseException, folders: list[str]) -> str:
    if isinstance(error, ConfigError):
        return str(error)
    places = [
        line.strip()
        for line in responses.explain(error).splitlines()
        if line.startswith("  File ") and "importlib" not in line
    ]
    problem = responses.describe(error) + (f" ({places[-1]})" if places else "")
    missing = isinstance(error, ModuleNotFoundError)
    hint = sandbox.for_code(*folders) if missing else sandbox.for_exception(error)
    return f"{problem}.{hint}".removesuffix(".") if hint else problem


def _cache_only_settled_code() -> None:
    """A .pyc file records its source's time in whole seconds, so a second edit within that second
    would go unseen, and a reload would run the old code."""
    write = SourceFileLoader.set_data

    def set_data(loader: SourceFileLoader, path: str, data: Any, **options: Any) -> None:
        if abs(time.time() - int.from_bytes(data[8:12], "little")) > 2:
            write(loader, path, data, **options)

    SourceFileLoader.set_data = set_data  # type: ignore[method-assign,assignment]


def resolve(path: str) -> Any:
    module, _, attributes = path.partition(":")
    found: Any = importlib.import_module(module)
    for name in attributes.split("."):
        found = getattr(found, name)
    if not callable(found):
        raise ConfigError(f"{path} is a {type(found).__name__}, not a function or a class")
    return found


def _command(spec: HandlerSpec, write_output: Callable[[bytes, str], None]) -> Command:
    arguments = list(spec.command or ())
    if shutil.which(arguments[0]) is None:
        problem = f"the program {arguments[0]!r} is missing or not executable."
        raise ConfigError((problem + sandbox.for_file(arguments[0])).removesuffix("."))
    return Command(arguments, write_output)


def adapt(target: Any, spec: HandlerSpec) -> LoadedHandler:
    """Gives a function, a class or a command the one shape that `execute` calls."""
    return LoadedHandler(
        **_adapt_callable(target)._asdict(),
        is_command=isinstance(target, Command),
        retry_on=spec.retry_on,
        max_attempts=spec.max_attempts,
    )


def _adapt_callable(target: Any) -> _Callable:
    if inspect.isclass(target):
        return _adapt_class(target)
    try:
        signature = inspect.signature(target)
    except ValueError:  # written in C
        return _Callable(target, False, False)
    wants_job = "job" in signature.parameters
    extra = {"job": None} if wants_job else {}
    if _accepts(signature, None, **extra):
        return _Callable(target, wants_job, _is_async(target))
    if _accepts(signature, **extra):
        return _Callable(lambda _, **job: target(**job), wants_job, _is_async(target))
    raise ConfigError(f"it takes {signature}, and a handler takes (payload) or (payload, job)")


def _adapt_class(target: Any) -> _Callable:
    if not callable(getattr(target, "handle", None)):
        raise ConfigError(f"the class {target.__name__} has no handle() method")

    def call(payload: Any, **job: Any) -> Any:
        if not isinstance(payload, dict):
            raise TypeError(f"{target.__name__} is built from a payload that is a JSON object")
        return target(**payload).handle(**job)

    wants_job = "job" in inspect.signature(target.handle).parameters
    return _Callable(call, wants_job, _is_async(target.handle))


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
