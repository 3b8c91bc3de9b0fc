"""Finds the code that the config names."""

from __future__ import annotations

import importlib
import inspect
import shutil
import time
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from typing import Any, NamedTuple

from queued.errors import ConfigError
from queued.system import sandbox
from queued.worker.command import Command


class Loaded(NamedTuple):
    call: Callable[..., Any]  # takes the payload, and `job=` if it wants it
    wants_job: bool
    is_async: bool
    retry_on: tuple[str, ...] = ()


def cache_only_settled_code() -> None:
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


def load_command(command: Command) -> Loaded:
    if shutil.which(command.arguments[0]) is None:
        problem = f"the program {command.arguments[0]!r} is missing or not executable."
        raise ConfigError((problem + sandbox.for_file(command.arguments[0])).removesuffix("."))
    return Loaded(command, wants_job=True, is_async=False)


def adapt(target: Any, retry_on: tuple[str, ...] = ()) -> Loaded:
    if inspect.isclass(target):
        return _adapt_class(target, retry_on)
    try:
        signature = inspect.signature(target)
    except ValueError:  # written in C
        return Loaded(target, False, False, retry_on)
    wants_job = "job" in signature.parameters
    extra = {"job": None} if wants_job else {}
    if _accepts(signature, None, **extra):
        return Loaded(target, wants_job, _is_async(target), retry_on)
    if _accepts(signature, **extra):
        return Loaded(lambda _, **job: target(**job), wants_job, _is_async(target), retry_on)
    raise ConfigError(f"it takes {signature}, and a handler takes (payload) or (payload, job)")


def _adapt_class(target: Any, retry_on: tuple[str, ...]) -> Loaded:
    if not callable(getattr(target, "handle", None)):
        raise ConfigError(f"the class {target.__name__} has no handle() method")

    def call(payload: Any, **job: Any) -> Any:
        if not isinstance(payload, dict):
            raise TypeError(f"{target.__name__} is built from a payload that is a JSON object")
        return target(**payload).handle(**job)

    wants_job = "job" in inspect.signature(target.handle).parameters
    return Loaded(call, wants_job, _is_async(target.handle), retry_on)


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
