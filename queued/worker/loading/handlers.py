"""Finds the code that the config names."""

from __future__ import annotations

import importlib
import inspect
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from queued.errors import ConfigError
from queued.protocol.messages import HandlerSpec, Load
from queued.system import sandbox
from queued.system.os_text import encodable
from queued.worker import responses
from queued.worker.loading import imports, middleware
from queued.worker.loading.command import Command
from queued.worker.signatures import signature_of

MAKE_IT_A_TASK = "decorate it with @queued.task, and list its module in [daemon] tasks"


class LoadedHandler(NamedTuple):
    call: Callable[..., Any]  # It takes the payload, and `job=` if it wants that.
    wants_job: bool
    is_async: bool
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


def load_handlers(
    load: Load, write_output: Callable[[bytes, str], None]
) -> tuple[dict[str, LoadedHandler], dict[str, str]]:
    """Returns the handlers that loaded, and why each of the others did not."""
    return load_here(load, write_output, imports.add_folders(load.import_path))


def load_here(
    load: Load, write_output: Callable[[bytes, str], None], hidden: dict[str, str]
) -> tuple[dict[str, LoadedHandler], dict[str, str]]:
    """The same with the import system as it is. `hidden` is what `imports.add_folders` returns."""
    handlers, problems = {}, {}
    try:
        os.chdir(encodable(load.directory))
        if load.setup:
            resolve(load.setup)()
    except BaseException as error:
        problem = f"its set-up failed: {load_problem(error, load.import_path, hidden)}"
        return {}, dict.fromkeys(load.handlers, problem)
    for name, spec in load.handlers.items():
        try:
            if spec.imported_by:
                importlib.import_module(spec.imported_by)
            target = resolve(spec.call) if spec.call else _command(spec, write_output)
            handlers[name] = with_middleware(adapt(target, spec), spec.middleware)
        except BaseException as error:
            problems[name] = load_problem(error, load.import_path, hidden)
    if load.is_check:
        from queued.worker.loading import mistakes

        unnamed = [] if problems else _clashes(hidden)
        for name in handlers:
            if found := [*mistakes.in_handler(name, load.handlers[name]), *unnamed]:
                problems[name], unnamed = ". ".join(found), []
    return handlers, problems


def load_problem(error: BaseException, folders: list[str], hidden: dict[str, str]) -> str:
    """Says why an import failed. `hidden` is what `imports.add_folders` has returned."""
    return ". ".join([_problem(error, folders), *_clashes(hidden)])


def _clashes(hidden: dict[str, str]) -> list[str]:
    return [
        f"The file {path} cannot be imported, because queued uses another module {name}. Rename it"
        for name, path in sorted(hidden.items())
    ]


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
    if shutil.which(encodable(arguments[0])) is None:
        problem = f"the program {arguments[0]!r} is missing or not executable."
        raise ConfigError((problem + sandbox.for_file(arguments[0])).removesuffix("."))
    return Command(arguments, write_output)


def adapt(target: Any, spec: HandlerSpec) -> LoadedHandler:
    """Gives a function, a class, a task or a command the one shape that `execute` calls."""
    is_task = isinstance(target, TypedHandler)
    decode_arguments, encode_result = target.conversions() if is_task else (None, None)
    return LoadedHandler(
        **_adapt_callable(target)._asdict(),
        decode_arguments=decode_arguments,
        encode_result=encode_result,
        is_command=isinstance(target, Command),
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
            problem = _problem(error, [])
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
    if adapted.is_async or not inspect.iscoroutinefunction(inspect.unwrap(target)):
        return adapted

    def call(*args: Any, **kwargs: Any) -> Any:
        from queued.worker.running.lasting_loop import lasting_loop

        lasting_loop()  # The decorator may call `gather` or `shield`, which look for a loop.
        return adapted.call(*args, **kwargs)

    return adapted._replace(call=call)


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
