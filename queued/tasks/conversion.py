"""Converts a task's arguments and its result to and from JSON, by their annotations."""

from __future__ import annotations

import inspect
import json
import typing
from collections.abc import Callable
from functools import lru_cache
from typing import Any, get_args, get_origin

import pydantic
from typing_extensions import Unpack

from queued.errors import ConfigError, InvalidValue
from queued.model.outcome import Response
from queued.model.results import json_of, note_of, value_of, with_note
from queued.model.values import encode
from queued.tasks import notes
from queued.tasks.comparison import Comparison, Difference
from queued.tasks.fields import Fields
from queued.worker import signatures

_NOTE_KEY = json.dumps(notes.KEY)


class Converter:
    """The conversions of one task. Making it resolves the function's annotations."""

    def __init__(self, function: Callable[..., Any], signature: inspect.Signature, name: str):
        if tuple(map(int, pydantic.VERSION.split(".")[:2])) < (2, 11):
            raise ConfigError(f"{name} needs pydantic 2.11 or later, and has {pydantic.VERSION}")
        self._name = name
        self._signature = signature
        hints = signatures.type_hints(function, name)
        parameters = signature.parameters.values()
        optional = {each.name for each in parameters if each.default is not each.empty}
        types = {each.name: hints.get(each.name, Any) for each in parameters}
        rest = next((each.name for each in parameters if each.kind is each.VAR_KEYWORD), None)
        if rest:
            types[rest] = _mapping_of(types[rest])
        self._arguments = Fields(name, types, optional, rest=rest, is_exact=True)
        returns = hints.get("return", Any)
        # A result is not held to its exact class, because refusing it fails a job that has run.
        self._result = None if returns is Any else Fields(name, {"result": returns}, is_exact=False)
        self._may_return_none = self._result is None or self._result.accepts({"result": None})

    def payload(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments by name, as JSON values. Those left to their defaults are left out."""
        try:
            given = self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise InvalidValue(f"{self._name}: {error}.", "payload") from None
        plain, note = self._arguments.to_json(self._arguments.flattened(dict(given)))
        payload: dict[str, Any] = notes.attach(plain, note)
        return payload

    def decode_arguments(self, text: str) -> dict[str, Any]:
        """The keyword arguments that a payload gives the task."""
        if _NOTE_KEY not in text:
            return self._arguments.from_json(text)
        plain, note = notes.detach(json.loads(text))
        return self._arguments.from_json(json.dumps(plain), note)

    def has_arguments(self, payload: object, wanted: dict[str, Any]) -> bool:
        """Whether a job with this payload gives the task these values, defaults included."""
        try:
            bound = self._signature.bind(**self.decode_arguments(json.dumps(payload)))
        except InvalidValue:
            return False
        bound.apply_defaults()
        arrived = self._arguments.flattened(dict(bound.arguments))
        return all(
            name in arrived and _is_equal(value, arrived[name])
            for name, value in self._arguments.flattened(wanted).items()
        )

    def encode_result(self, value: object) -> str | None:
        if value is None and self._may_return_none:
            return None
        if isinstance(value, Response):
            raise InvalidValue(
                "What a task returns is its result: raise queued.Fail or queued.Wait instead."
            )
        if self._result is None:
            return encode(value, "result", tuples=True)
        plain, note = self._result.to_json({"result": value})
        text = encode(plain["result"], "result", tuples=True)
        return with_note(text, encode(note["result"], "result") if note.get("result") else None)

    def decode_result(self, result: str | None) -> Any:
        """Undoes `encode_result`."""
        if self._result is None:
            return value_of(result)
        note = note_of(result)
        text = f'{{"result":{json_of(result)}}}'
        values = self._result.from_json(text, {"result": json.loads(note)} if note else None)
        return values["result"]


def step_converter(annotation: object, namespace: dict[str, Any]) -> Converter:
    """Converts the result of a step. Only the return annotation of its function has to resolve."""
    returns = signatures.resolved(annotation, "A step's function", namespace)
    try:
        hash(returns)
    except TypeError:
        return _result_converter.__wrapped__(returns)
    return _result_converter(returns)


@lru_cache(maxsize=256)
def _result_converter(returns: Any) -> Converter:
    def function() -> None: ...

    function.__annotations__ = {"return": returns}
    return Converter(function, inspect.Signature(), "A step's function")


def _mapping_of(hint: Any) -> Any:
    """The type of the dict that `**kwargs: hint` collects."""
    if get_origin(hint) in (Unpack, getattr(typing, "Unpack", Unpack)):
        return get_args(hint)[0]
    return dict[str, hint]


def _is_equal(wanted: object, arrived: object) -> bool:
    """Equality, also where `==` does not go by value, as for objects that have no `__eq__`."""
    try:
        return wanted == arrived or not Comparison(is_exact=False).note(wanted, arrived)
    except Difference:
        return False
