"""Converts a task's arguments and its result to and from JSON, by their annotations."""

from __future__ import annotations

import dataclasses
import inspect
import json
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import datetime
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NewType, cast, get_type_hints

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails
from typing_extensions import NotRequired, TypedDict

from queued.errors import ConfigError, InvalidValue
from queued.outcome import Response
from queued.values import encode

_CONFIG = ConfigDict(extra="forbid", ser_json_bytes="base64", val_json_bytes="base64")
_MAX_PROBLEMS_SHOWN = 5


class Converter:
    """The conversions of one task. Making it resolves the function's annotations."""

    def __init__(self, function: Callable[..., Any], signature: inspect.Signature, name: str):
        self._name = name
        self._signature = signature
        hints = _type_hints(function, name)
        parameters = signature.parameters.values()
        optional = {each.name for each in parameters if each.default is not each.empty}
        types = {each.name: hints.get(each.name, Any) for each in parameters}
        self.arguments = _Fields(name, types, optional)
        returns = hints.get("return", Any)
        self._result = None if returns is Any else _Fields(name, {"result": returns})
        self._may_return_none = self._result is None or self._result.accepts({"result": None})

    def payload(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments by name, as JSON values. Those left to their defaults are left out."""
        try:
            given = self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise InvalidValue(f"{self._name}: {error}.", "payload") from None
        return self.arguments.to_json(dict(given))

    def has_arguments(self, payload: object, wanted: dict[str, Any]) -> bool:
        """Whether a job with this payload gives the task these values, defaults included."""
        try:
            arrived = self._signature.bind(**self.arguments.from_json(json.dumps(payload)))
        except InvalidValue:
            return False
        arrived.apply_defaults()
        return all(_is_same(value, arrived.arguments[name]) for name, value in wanted.items())

    def encode_result(self, value: object) -> str | None:
        if value is None and self._may_return_none:
            return None
        if isinstance(value, Response):
            raise InvalidValue(
                "What a task returns is its result: raise queued.Fail or queued.Wait instead."
            )
        if self._result:
            value = self._result.to_json({"result": value})["result"]
        return encode(value, "result", tuples=True)

    def decode_result(self, stored: object) -> Any:
        if self._result is None:
            return stored
        return self._result.from_json(json.dumps({"result": stored}))["result"]


def step_converter(annotation: object, namespace: dict[str, Any]) -> Converter:
    """Converts the result of a step. Only the return annotation of its function has to resolve."""
    annotated = SimpleNamespace(__annotations__={"return": annotation})
    returns = _type_hints(annotated, "A step's function", namespace)["return"]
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


def _type_hints(
    annotated: Any, name: str, namespace: dict[str, Any] | None = None
) -> dict[str, Any]:
    try:
        return get_type_hints(annotated, namespace, include_extras=True)
    except NameError as error:
        raise ConfigError(
            f"{name} has an annotation that cannot be resolved ({error}). "
            "Import it at run time, and not only under TYPE_CHECKING"
        ) from None


class _Fields:
    """Named values, each with its type. No error of theirs quotes a value."""

    def __init__(self, task: str, types: dict[str, Any], optional: Collection[str] = ()) -> None:
        self._task = task
        try:
            self._adapter = _adapter(types, optional)
        except PydanticUserError as error:
            name = next(name for name in types if not _is_convertible(types[name]))
            fix = "Use an id, a dataclass or a model; queued.current_job() gives the job"
            if error.code != "schema-for-unknown-type":
                fix = error.message.partition("\n")[0].rstrip(".")
            raise ConfigError(
                f"{task}: {name} has the type {inspect.formatannotation(types[name])}, which "
                f"pydantic cannot convert from JSON. {fix}"
            ) from None
        self._validate_json = self._adapter.validator.validate_json

    def from_json(self, text: str) -> dict[str, Any]:
        try:
            return self._validate_json(text)  # type: ignore[no-any-return]
        except ValidationError as invalid:
            refusal = self._refusal(invalid)
        raise refusal  # Raised out here, it has no context that would keep the values.

    def to_json(self, values: dict[str, Any]) -> dict[str, Any]:
        """Returns JSON values from which `from_json` makes equal ones, or raises InvalidValue."""
        try:
            valid = self._adapter.validate_python(values)
        except ValidationError as invalid:
            raise self._refusal(invalid) from None
        try:
            return self._dump(values, valid, by_alias=True)
        except InvalidValue:  # A model may have aliases that are only for its output.
            return self._dump(values, valid, by_alias=False)

    def accepts(self, values: dict[str, Any]) -> bool:
        try:
            self._adapter.validate_python(values)
        except ValidationError:
            return False
        return True

    def _dump(self, sent: dict[str, Any], valid: dict[str, Any], by_alias: bool) -> dict[str, Any]:
        plain: dict[str, Any] = {}
        for name, value in valid.items():
            try:
                plain |= self._adapter.dump_python(
                    {name: value}, mode="json", by_alias=by_alias, round_trip=True, warnings=False
                )
            except ValueError:
                raise self._unfit(name, "holds a value that JSON cannot carry") from None
        members = ",".join(f'"{name}":{encode(value, name)}' for name, value in plain.items())
        for name, arrived in self.from_json(f"{{{members}}}").items():
            if _is_same(sent[name], arrived):
                continue
            # The annotation's own validators may normalise a value, as EmailStr does.
            if type(sent[name]) is str and type(arrived) is str and arrived == valid[name]:
                continue
            kinds = type(sent[name]).__name__, type(arrived).__name__
            change = "" if kinds[0] == kinds[1] else " ({} would become {})".format(*kinds)
            raise self._unfit(
                name, f"would not arrive equal{change}. Make the value and its annotation agree"
            )
        return plain

    def _unfit(self, name: str, problem: str) -> InvalidValue:
        return InvalidValue(f"{self._task}: {name} {problem}.", name)

    def _refusal(self, invalid: ValidationError) -> InvalidValue:
        errors = invalid.errors(include_url=False, include_input=False)[:_MAX_PROBLEMS_SHOWN]
        fields = set(_field_names(self._adapter.core_schema))
        problems = dict.fromkeys(f"{_place(each, fields)}: {_reason(each)}" for each in errors)
        field = str(errors[0]["loc"][0]) if errors[0]["loc"] else "payload"
        return InvalidValue(f"{self._task}: {'; '.join(problems)}.", field)


def _adapter(types: dict[str, Any], optional: Collection[str]) -> TypeAdapter[Any]:
    fields = {name: NotRequired[kind] if name in optional else kind for name, kind in types.items()}
    shape = cast(Any, TypedDict)("Fields", fields)
    # pydantic takes no config for a bare TypedDict.
    adapter: TypeAdapter[Any] = TypeAdapter(cast(Any, NewType)("Fields", shape), config=_CONFIG)
    adapter.validator.title  # noqa: B018 (it raises if a type is not fully defined)
    return adapter


def _is_convertible(kind: object) -> bool:
    try:
        _adapter({"value": kind}, ())
    except PydanticUserError:
        return False
    return True


def _is_same(sent: Any, arrived: Any) -> bool:
    """Equality, also where `==` does not go by value: for a time in the hour that a clock change
    repeats, and for objects that have no `__eq__` or have private state."""
    if sent == arrived:
        return True
    if type(sent) is not type(arrived):
        return False
    if isinstance(sent, datetime):
        return bool(sent.tzinfo and arrived.tzinfo) and not sent - arrived
    if isinstance(sent, (list, tuple)):
        return len(sent) == len(arrived) and all(map(_is_same, sent, arrived))
    if isinstance(sent, Mapping):
        return sent.keys() == arrived.keys() and all(_is_same(sent[k], arrived[k]) for k in sent)
    if dataclasses.is_dataclass(sent):
        names = [field.name for field in dataclasses.fields(sent)]
        return all(_is_same(getattr(sent, name), getattr(arrived, name)) for name in names)
    return bool(getattr(sent, "__dict__", None)) and _is_same(vars(sent), vars(arrived))


def _field_names(schema: object) -> Iterator[str]:
    """The names and aliases of all the fields in one of pydantic's core schemas."""
    if isinstance(schema, dict):
        if isinstance(schema.get("fields"), dict):
            yield from schema["fields"]
        yield from (v for k in ("name", "validation_alias") if isinstance(v := schema.get(k), str))
        schema = list(schema.values())
    if isinstance(schema, (list, tuple)):
        for part in schema:
            yield from _field_names(part)


def _place(error: ErrorDetails, fields: set[str]) -> str:
    """The path to the field. The keys of a dict are data, so they are hidden."""
    argument, *rest = error["loc"] or ["the payload"]
    steps = (f"[{s}]" if isinstance(s, int) else f".{s}" if s in fields else ".*" for s in rest)
    return f"{argument!s:.100}{''.join(steps)}"


def _reason(error: ErrorDetails) -> str:
    if error["type"] == "extra_forbidden":
        return "is not expected"
    context = error.get("ctx", {})
    if "error" in context and error["type"].endswith("parsing"):
        return error["msg"].partition(",")[0]
    # These messages come from a validator or a parser, and may quote the value.
    if error["type"] == "value_error" or not context.keys().isdisjoint({"error", "tag"}):
        return f"is not valid ({error['type']})"
    return error["msg"]
