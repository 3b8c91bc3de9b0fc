"""Converts named values to and from JSON by their types, and checks that they arrive the same."""

from __future__ import annotations

import inspect
import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, NewType, cast
from zoneinfo import ZoneInfoNotFoundError

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails
from typing_extensions import NotRequired, TypedDict

from queued.errors import ConfigError, InvalidValue
from queued.model.values import encode
from queued.tasks import notes
from queued.tasks.comparison import Comparison, Difference
from queued.tasks.notes import Note

_CONFIG = ConfigDict(extra="forbid", ser_json_bytes="base64", val_json_bytes="base64")
_MAX_PROBLEMS_SHOWN = 5


class Fields:
    """Named values, each with its type. No error of theirs quotes a value.

    `rest` names the type, a mapping, that takes all other names, as `**kwargs` does.
    """

    def __init__(
        self,
        task: str,
        types: dict[str, Any],
        optional: Collection[str] = (),
        *,
        rest: str | None = None,
        is_exact: bool,
    ) -> None:
        self._task = task
        self._named = types.keys() - {rest}
        self._rest = rest
        self._is_exact = is_exact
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

    def from_json(self, text: str, note: Note | None = None) -> dict[str, Any]:
        """Returns the values that a JSON object and its note describe, or raises InvalidValue."""
        if self._rest and isinstance(given := json.loads(text), dict):
            text = json.dumps(self._nested(given))
        try:
            values = self.flattened(self._validate_json(text, by_name=True))
        except ValidationError as invalid:
            refusal = self._refusal(invalid)
        else:
            return self._restored(values, note) if note else values
        raise refusal  # Raised out here, it has no context that would keep the values.

    def to_json(self, values: dict[str, Any]) -> tuple[dict[str, Any], Note]:
        """Returns what `from_json` needs to make the same values, or raises InvalidValue."""
        try:
            valid = self._adapter.validate_python(self._nested(values), by_name=True)
        except ValidationError as invalid:
            raise self._refusal(invalid) from None
        with suppress(InvalidValue):
            return self._dump(values, valid, by_alias=True)
        try:  # A model may not read the aliases that it writes.
            return self._dump(values, valid)
        except InvalidValue:
            # It may not accept its own defaults, as in `x: int = None`.
            with suppress(InvalidValue):
                return self._dump(values, valid, exclude_unset=True)
            raise

    def accepts(self, values: dict[str, Any]) -> bool:
        try:
            self._adapter.validate_python(values)
        except ValidationError:
            return False
        return True

    def flattened(self, values: dict[str, Any]) -> dict[str, Any]:
        """The values, with those that are inside `rest` beside the others."""
        if self._rest not in values:
            return values
        return {k: v for k, v in values.items() if k != self._rest} | dict(values[self._rest])

    def _nested(self, values: dict[str, Any]) -> dict[str, Any]:
        if not self._rest:
            return values
        others = {k: v for k, v in values.items() if k not in self._named}
        return {k: v for k, v in values.items() if k in self._named} | {self._rest: others}

    def _dump(
        self,
        sent: dict[str, Any],
        valid: dict[str, Any],
        by_alias: bool = False,
        exclude_unset: bool = False,
    ) -> tuple[dict[str, Any], Note]:
        plain: dict[str, Any] = {}
        for name, value in valid.items():
            try:
                plain |= self._adapter.serializer.to_python(
                    {name: value},
                    mode="json",
                    by_alias=by_alias,
                    exclude_unset=exclude_unset,
                    round_trip=True,
                    warnings=False,
                    fallback=lambda _: None,  # The comparison then names its place and its type.
                )
            except ValueError:
                raise self._unfit(name, "holds a value that JSON cannot carry") from None
        plain = self.flattened(plain)
        members = ",".join(f"{encode(k, 'A name')}:{encode(v, k)}" for k, v in plain.items())
        arrived = self.from_json(f"{{{members}}}")
        comparison = Comparison(self._is_exact, exclude_unset)
        normalised = self.flattened(valid)
        note: Note = {}
        for name, value in sent.items():
            if name not in arrived:
                raise self._unfit(name, "would not arrive")
            # The annotation's own validators may normalise a string, as EmailStr does.
            if type(value) is str is type(arrived[name]) and arrived[name] == normalised.get(name):
                continue
            if found := self._compare(comparison, name, value, arrived[name]):
                note[name] = found
        if self._rest and list(self._nested(sent)[self._rest]) != list(valid[self._rest]):
            note[notes.KEY_ORDER] = list(sent)
        return plain, note

    def _compare(self, comparison: Comparison, name: str, sent: Any, arrived: Any) -> Note | None:
        try:
            note = comparison.note(sent, arrived)
            if note and comparison.note(sent, self._restored({name: arrived}, {name: note})[name]):
                raise Difference("would not arrive the same")
        except Difference as difference:
            message = f"{self._task}: {name}{difference.path} {difference.problem}."
            raise InvalidValue(message, name) from None
        except RecursionError:
            raise self._unfit(name, "is nested too deeply, or holds itself") from None
        return note

    def _restored(self, values: dict[str, Any], note: Note) -> dict[str, Any]:
        try:
            return cast("dict[str, Any]", notes.restore(values, note))
        except ZoneInfoNotFoundError:
            problem = "names a time zone that this host lacks. Install tzdata"
        except (AttributeError, OSError, TypeError, ValueError):
            problem = "is not valid. Leave it out"
        raise InvalidValue(f"{self._task}: {notes.KEY} {problem}.", "payload")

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
