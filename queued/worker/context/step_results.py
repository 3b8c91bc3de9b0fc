"""Converts a step's result to and from JSON, by its function's return annotation."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from queued.errors import ConfigError, InvalidValue
from queued.model.outcome import Response
from queued.model.results import value_of
from queued.model.values import encode
from queued.worker.context.json_types import is_json_type
from queued.worker.signatures import annotations_of

# JSON carries these as they are, so a worker does not import pydantic for them.
_PLAIN_TYPES = (str, int, float, bool, list, dict)
_PLAIN = (None, Any, "None", "Any", *_PLAIN_TYPES, *(each.__name__ for each in _PLAIN_TYPES))


class StepResult:
    """Make it before the function is called, so that a bad annotation fails before any effect."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise InvalidValue(
                f"The step {name!r:.200} needs a function, and got a {type(function).__name__}. "
                "Pass the function and its arguments, and do not call it.",
                "function",
            )
        self._name = name
        self._converter = _converter_for(name, function)

    def encode(self, value: object) -> str:
        try:
            if inspect.iscoroutine(value):
                value.close()
                raise InvalidValue("its function is async, so use `await job.astep(...)`.")
            if isinstance(value, Response):
                raise InvalidValue("to end the attempt, raise queued.Fail or queued.Wait.")
            if self._converter:
                return self._converter.encode_result(value) or "null"
            return encode(value, "result", tuples=True)
        except InvalidValue as error:
            raise InvalidValue(f"The step {self._name!r} was not stored: {error}") from None

    def decode(self, text: str) -> Any:
        return self._converter.decode_result(text) if self._converter else value_of(text)

    def decode_stored(self, text: str | None) -> Any:
        """`decode`, for a result from an earlier attempt, which may have had other code."""
        try:
            return self.decode(text or "null")
        except InvalidValue as error:
            raise InvalidValue(
                f"An earlier attempt stored a result for the step {self._name!r} that does not fit "
                f"its function's return type now: {error} Give new fields a default, or rename the "
                "step to run it again."
            ) from None


def _converter_for(name: str, function: Any) -> Any:
    while isinstance(function, partial):
        function = function.func
    own = annotations_of(function) if inspect.isroutine(function) else {}
    function = inspect.unwrap(function)
    if inspect.isclass(function):
        annotation: object = function
    else:
        function = function if inspect.isroutine(function) else type(function).__call__
        annotation = (own if "return" in own else annotations_of(function)).get("return")
    if annotation in _PLAIN:
        return None
    namespace = getattr(function, "__globals__", {})
    try:
        conversion = import_module("queued.tasks.conversion")
    except ImportError:  # This worker's Python has no pydantic, so results must be JSON values.
        if is_json_type(annotation, namespace):
            return None
        raise ConfigError(
            f"The step {name!r:.200} needs pydantic to convert its result to {annotation!r:.200}. "
            "Install pydantic in the worker's Python, or annotate the function with JSON types."
        ) from None
    return conversion.step_converter(annotation, namespace)
