"""Compares a value with what JSON has made of it, by all that code can observe and not by `==`.

A difference that can be undone becomes a note, which `notes.restore` applies. Any other is refused.
"""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Iterable, Mapping
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from queued.model.values import type_name
from queued.tasks.notes import FIELDS_SET, INTEGER, KEY_ORDER, Note, step_name

_SIMPLE = frozenset({str, int, bool, type(None), bytes, UUID, date, timedelta})  # `==` tells all.
_CONSTANT_FACTORIES = (None, list, dict, set, frozenset, tuple, str)
_STRING = frozenset({str})
_KEY_STEP = "[{!r:.60}]"
_CHANGED = "would arrive with another value. Make the value and its annotation agree"


class Difference(Exception):
    """What would not arrive, and where. It quotes no value."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path = ""


class Comparison(NamedTuple):
    # Otherwise an equal value of the annotated type will do, as a dict does for a Counter.
    is_exact: bool
    # The JSON lacks the fields of models that were not set.
    omits_unset: bool = False

    def note(self, sent: Any, arrived: Any) -> Note | None:
        """Returns what turns `arrived` into `sent`, if anything is needed, or raises Difference."""
        kind = type(sent)
        if kind is not type(arrived) and not _is_same_class(sent, arrived):
            if self.is_exact and kind is int and type(arrived) is float and sent == arrived:
                return {INTEGER: True}
            if self.is_exact or sent != arrived:
                raise Difference(
                    f"has the type {type_name(sent)}, and would arrive as {type_name(arrived)}. "
                    "Make the value and its annotation agree"
                )
        if kind is dict and _have_same_names(sent, arrived):  # the common case, quickly
            return self._of_parts(zip(sent, sent.values(), arrived.values()), _KEY_STEP)
        if kind in _SIMPLE:
            _require(sent == arrived)
            return None
        if isinstance(sent, (list, tuple, deque)):
            _require(len(sent) == len(arrived) and _has_same("maxlen", sent, arrived))
            return self._of_parts(zip(range(len(sent)), sent, arrived), "[{}]")
        if isinstance(sent, Mapping):
            return self._of_mapping(sent, arrived)
        if isinstance(sent, BaseModel):
            return self._of_model(sent, arrived)
        if isinstance(sent, (datetime, time)):
            return _of_time(sent, arrived)
        if isinstance(sent, (set, frozenset)):
            self._check_members(sent, arrived, "member")
        elif isinstance(sent, (float, Decimal)) and kind is type(arrived):
            _require(str(sent) == str(arrived))  # The sign of zero and the exponent count.
        elif isinstance(sent, Enum):
            _require(sent == arrived)
        elif dataclasses.is_dataclass(kind) or _has_same("__eq__", kind, object):
            return self._of_attributes(self._state(sent), self._state(arrived))
        else:
            _require(sent == arrived)
        return None

    def _of_parts(self, parts: Iterable[tuple[Any, Any, Any]], step: str) -> Note | None:
        notes = {}
        for key, sent, arrived in parts:
            kind = type(sent)
            if kind in _SIMPLE and kind is type(arrived) and sent == arrived:
                continue
            try:
                if note := self.note(sent, arrived):
                    notes[step_name(key)] = note
            except Difference as difference:
                difference.path = step.format(key) + difference.path
                raise
        return notes or None

    def _of_mapping(self, sent: Mapping[Any, Any], arrived: Mapping[Any, Any]) -> Note | None:
        self._check_members(sent.keys(), arrived.keys(), "key")
        note = self._of_parts(((key, sent[key], arrived[key]) for key in sent), _KEY_STEP)
        if self.is_exact:
            _require(_has_same("default_factory", sent, arrived))
            if list(sent) != list(arrived):  # A TypedDict gets the order of its class.
                return {**(note or {}), KEY_ORDER: [step_name(key) for key in sent]}
        return note

    def _check_members(self, sent: Any, arrived: Any, noun: str) -> None:
        """Keys and members of sets have no place that a note could name."""
        if _STRING.issuperset(map(type, [*sent, *arrived])) and sent == arrived:
            return
        twins = {each: each for each in arrived}
        for each in sent:
            try:
                is_kept = each in twins and not self.note(each, twins[each])
            except Difference:
                is_kept = False
            if not is_kept:
                raise Difference(
                    f"has a {noun} of the type {type_name(each)} that would not arrive the same. "
                    "Make the value and its annotation agree, or use a list"
                )
        _require(len(sent) == len(arrived))

    def _of_model(self, sent: BaseModel, arrived: BaseModel) -> Note | None:
        fields_set = sent.model_fields_set
        if self.omits_unset:
            for name, field in type(sent).model_fields.items():
                # A factory such as date.today agrees now, and may not when the job runs.
                _require(name in fields_set or field.default_factory in _CONSTANT_FACTORIES)
        note = self._of_attributes(self._state(sent), self._state(arrived))
        if fields_set != arrived.model_fields_set:
            return {**(note or {}), FIELDS_SET: sorted(fields_set)}
        return note

    def _of_attributes(self, sent: dict[str, Any], arrived: dict[str, Any]) -> Note | None:
        if odd := sent.keys() ^ arrived.keys():
            raise Difference(f"has an attribute, {min(odd)}, that would not arrive the same")
        parts = ((name, value, arrived[name]) for name, value in sent.items())
        return self._of_parts(parts, ".{}")

    def _state(self, value: Any) -> dict[str, Any]:
        """An object's attributes. Only an exact comparison looks beyond the declared fields."""
        state = dict(getattr(value, "__dict__", ()))
        if isinstance(value, BaseModel):
            fields = type(value).model_fields
            declared = {name: state.pop(name) for name in fields if name in state}
            declared.update(value.model_extra or ())
            state.update(value.__pydantic_private__ or ())
        elif dataclasses.is_dataclass(value):
            names = [field.name for field in dataclasses.fields(value)]
            declared = {name: getattr(value, name, None) for name in names}
        else:
            declared = state
        if self.is_exact:
            for name in state.keys() - declared.keys() - {"__orig_class__"}:
                if not isinstance(getattr(type(value), name, None), cached_property):
                    declared[name] = state[name]
        return declared


def _require(is_same: bool) -> None:
    if not is_same:
        raise Difference(_CHANGED)


def _has_same(attribute: str, sent: object, arrived: object) -> bool:
    return getattr(sent, attribute, None) == getattr(arrived, attribute, None)


def _have_same_names(sent: Iterable[object], arrived: Iterable[object]) -> bool:
    names, others = list(sent), list(arrived)
    return names == others and _STRING.issuperset(map(type, names + others))


def _is_same_class(sent: object, arrived: object) -> bool:
    """For a generic model without its parameters, and for a stand-in such as a frozen clock's."""
    if isinstance(arrived, BaseModel):
        return arrived.__pydantic_generic_metadata__["origin"] is type(sent)
    return isinstance(sent, type(arrived)) and isinstance(arrived, type(sent))


def _of_time(sent: Any, arrived: Any) -> Note | None:
    # Two times with one tzinfo are compared by their clock readings, which is quick.
    _require(sent == arrived.replace(tzinfo=sent.tzinfo))
    note: Note = {} if sent.fold == arrived.fold else {"fold": sent.fold}
    zone = sent.tzinfo
    if isinstance(zone, ZoneInfo) and zone.key:
        return (
            note if getattr(arrived.tzinfo, "key", None) == zone.key else note | {"zone": zone.key}
        )
    if zone is not None and zone.utcoffset(None) is None:
        raise Difference(
            f"has a time zone of the type {type_name(zone)}, whose rules cannot be stored. "
            'Use zoneinfo.ZoneInfo with a name, such as "Europe/Madrid"'
        )
    _require(sent.utcoffset() == arrived.utcoffset())
    if isinstance(zone, timezone):
        name = sent.tzname()
        if name not in (arrived.tzname(), timezone(sent.utcoffset()).tzname(None)):
            note["offset_name"] = name
    return note
