"""Stores an exception that a handler has handled, and makes one like it for a later attempt."""

from __future__ import annotations

import json
from contextlib import suppress
from datetime import timedelta
from typing import Any

from queued.errors import InvalidValue, JobFailed
from queued.model.outcome import EarlyResponse, Kind, Response, members_of
from queued.model.values import encode, storable
from queued.worker.responses import full_name

_MAX_PART_LENGTH = 4000
_MAX_PARTS = 20


def dump(error: BaseException) -> str:
    """The error's classes and text, and those of its arguments and attributes that are JSON."""
    return json.dumps(_describe(error))


def load(text: str) -> BaseException:
    """An exception of the stored class or, if that cannot be made, of its nearest base."""
    return _rebuild(json.loads(text))


def _describe(error: BaseException) -> dict[str, Any]:
    try:
        text = storable(str(error), _MAX_PART_LENGTH)
    except Exception:
        text = ""
    attributes = [(name, value) for name, value in vars(error).items() if _is_small_json(value)]
    return {
        "classes": [full_name(kind) for kind in type(error).__mro__ if issubclass(kind, Exception)],
        "text": text,
        "args": next(filter(_is_small_json, _argument_lists(error)), [text]),
        "attributes": dict(attributes[:_MAX_PARTS]),
        "members": list(map(_describe, members_of(error)[:_MAX_PARTS])) or None,
        **_describe_own(error),
    }


def _argument_lists(error: BaseException) -> list[Any]:
    """What its class may be called with, the most complete first."""
    with suppress(Exception):
        recipe: Any = error.__reduce__()  # It has an OSError's file name, for example.
        if recipe[0] is type(error):
            return [recipe[1], error.args]
    return [error.args]


def _describe_own(error: BaseException) -> dict[str, Any]:
    """The parts of queued's own exceptions that are not JSON."""
    if isinstance(error, JobFailed):
        return {"job": error.job.to_dict() | {"payload": None, "result": None, "history": []}}
    if isinstance(error, EarlyResponse):
        kind, message, _, retry, delay, _ = error.response  # A repeat asks for no new pause.
        delay_s = None if delay is None else delay.total_seconds()
        return {"response": [kind.value, message and str(message), bool(retry), delay_s]}
    return {}


def _own_attributes(stored: dict[str, Any]) -> dict[str, Any]:
    if "job" in stored:
        from queued.model.job import Job  # Most workers start sooner without it.

        return {"job": Job.from_dict(stored["job"])}
    if "response" in stored:
        kind, message, retry, delay_s = stored["response"]
        delay = None if delay_s is None else timedelta(seconds=delay_s)
        return {"response": Response(Kind(kind), message, None, retry, delay)}
    return {}


def _is_small_json(value: object) -> bool:
    try:
        return len(encode(value, tuples=True)) <= _MAX_PART_LENGTH
    except InvalidValue:
        return False


def _rebuild(stored: dict[str, Any]) -> BaseException:
    args = stored["args"]
    if stored["members"]:
        args = [stored["text"].rpartition(" (")[0], list(map(_rebuild, stored["members"]))]
    attributes = stored["attributes"] | _own_attributes(stored)
    loaded = _loaded_classes()
    for kind in filter(None, map(loaded.get, stored["classes"])):
        with suppress(Exception):  # Its class may refuse these arguments.
            error = _instance(kind, args, stored["text"])
            vars(error).update(attributes)
            return _printable(error, stored["text"])
    return Exception(stored["text"])


def _instance(kind: type[BaseException], args: list[Any], text: str) -> BaseException:
    with suppress(Exception):
        if str(error := kind(*args)) == text:
            return error
    if make := getattr(kind, "from_exception_data", None):  # pydantic's has no other constructor.
        return make(text, [])  # type: ignore[no-any-return]
    error = kind.__new__(kind, *args)  # Its __init__ takes something else than it stores.
    error.args = tuple(args)
    return error


class _StoredText:
    """Stands in for a `__str__` that needs attributes which were not stored."""

    stored_text: str

    def __str__(self) -> str:
        return self.stored_text


def _printable(error: BaseException, text: str) -> BaseException:
    with suppress(Exception):
        if str(error) or not text:
            return error
    kind = type(error)
    like: Any = type(kind.__name__, (_StoredText, kind), {"__module__": kind.__module__})
    printable: BaseException = kind.__new__(like, *error.args)
    vars(printable).update(vars(error), stored_text=text)
    printable.args = error.args
    return printable


def _loaded_classes() -> dict[str, type[BaseException]]:
    """A class that a handler catches is loaded, so this imports nothing that stored data names."""
    found: dict[str, type[BaseException]] = {}
    unvisited: list[type[BaseException]] = [Exception]
    for kind in unvisited:
        found[full_name(kind)] = kind  # Of classes that a function defines, the newest wins.
        unvisited += [each for each in type.__subclasses__(kind) if _StoredText not in each.__mro__]
    return found
