"""Stores an exception that a handler has handled, and makes one like it for a later attempt."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from queued.errors import InvalidValue
from queued.model.values import encode, storable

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
    members = getattr(error, "exceptions", None)
    is_group = isinstance(members, tuple) and all(isinstance(e, BaseException) for e in members)
    attributes = [(name, value) for name, value in vars(error).items() if _is_small_json(value)]
    return {
        "classes": [_name_of(kind) for kind in type(error).__mro__ if issubclass(kind, Exception)],
        "text": text,
        "args": list(error.args) if _is_small_json(error.args) else [text],
        "attributes": dict(attributes[:_MAX_PARTS]),
        "members": list(map(_describe, members[:_MAX_PARTS])) if is_group and members else None,
    }


def _is_small_json(value: object) -> bool:
    try:
        return len(encode(value, tuples=True)) <= _MAX_PART_LENGTH
    except InvalidValue:
        return False


def _name_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _rebuild(stored: dict[str, Any]) -> BaseException:
    args = stored["args"]
    if stored["members"]:
        args = [stored["text"], list(map(_rebuild, stored["members"]))]
    loaded = _loaded_classes()
    for kind in filter(None, map(loaded.get, stored["classes"])):
        with suppress(Exception):  # Its class may refuse these arguments.
            error = _instance(kind, args, stored["text"])
            vars(error).update(stored["attributes"])
            return error
    return Exception(stored["text"])


def _instance(kind: type[BaseException], args: list[Any], text: str) -> BaseException:
    with suppress(Exception):
        if str(error := kind(*args)) == text:
            return error
    error = kind.__new__(kind, *args)  # Its __init__ takes something else than it stores.
    error.args = tuple(args)
    return error


def _loaded_classes() -> dict[str, type[BaseException]]:
    """A class that a handler catches is loaded, so this imports nothing that stored data names."""
    found: dict[str, type[BaseException]] = {}
    unvisited: list[type[BaseException]] = [Exception]
    for kind in unvisited:
        found[_name_of(kind)] = kind  # Of classes that a function defines, the newest wins.
        unvisited += type.__subclasses__(kind)
    return found
