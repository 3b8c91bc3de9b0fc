"""Notes carry what a value's JSON does not: a time's zone, or which fields of a model were set.

A note mirrors its value: `{"meeting": {"start": {"zone": "Europe/Madrid"}}}`. A payload has it
under one key, so the rest is what any other producer would write. A result has it beside its JSON.
"""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import MutableMapping
from datetime import datetime, time, timezone
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel

Note = dict[str, Any]

KEY = "$queued"
FIELDS_SET = "$set"
KEY_ORDER = "$order"
INTEGER = "$int"
_VALUE = "$value"


def step_name(key: object) -> str:
    """What a note calls an index, a key or an attribute."""
    return str(key)


def attach(plain: dict[str, Any], note: Note | None) -> dict[str, Any]:
    """Adds a note to a payload. One that has our keys, as `**kwargs` may, is wrapped."""
    if not note and KEY not in plain:
        return plain
    if KEY not in plain and _VALUE not in plain:
        return {**plain, KEY: note}
    return {_VALUE: plain, KEY: note or {}}


def detach(stored: Any) -> tuple[Any, Note]:
    """Undoes `attach`."""
    if not isinstance(stored, dict) or KEY not in stored:
        return stored, {}
    plain = dict(stored)
    note = plain.pop(KEY)
    return plain.get(_VALUE, plain), note


def restore(value: Any, note: Note) -> Any:
    """Returns the value as it was sent, and changes no object, since a default may be shared.

    It ignores a note for a part that the value no longer has, because a deploy may change a type.
    """
    if isinstance(value, (datetime, time)):
        return _restore_time(value, note)
    if isinstance(value, float):
        return int(value) if INTEGER in note and value.is_integer() else value
    if isinstance(value, (list, tuple, deque)):
        items = [_restore_part(item, index, note) for index, item in enumerate(value)]
        if isinstance(value, deque):
            return deque(items, value.maxlen)
        return getattr(type(value), "_make", type(value))(items)  # A named tuple has `_make`.
    if isinstance(value, MutableMapping):
        keys = list(value)
        if KEY_ORDER in note:
            places = {name: place for place, name in enumerate(note[KEY_ORDER])}
            keys.sort(key=lambda key: places.get(step_name(key), len(places)))
        mapping = copy.copy(value)
        for key in keys:
            mapping[key] = _restore_part(mapping.pop(key), key, note)
        return mapping
    return _restore_object(value, note)


def _restore_part(part: Any, key: object, note: Note) -> Any:
    inner = note.get(step_name(key))
    return restore(part, inner) if isinstance(inner, dict) else part


def _restore_time(value: Any, note: Note) -> Any:
    zone = value.tzinfo
    if "zone" in note:
        zone = ZoneInfo(note["zone"])
    elif "offset_name" in note:
        zone = timezone(value.utcoffset(), note["offset_name"])
    return value.replace(tzinfo=zone, fold=note.get("fold", value.fold))


def _restore_object(value: Any, note: Note) -> Any:
    value = copy.copy(value)
    if isinstance(value, BaseModel):
        for part in (vars(value), value.model_extra or {}):
            for name in part.keys() & note.keys():
                part[name] = _restore_part(part[name], name, note)
        if FIELDS_SET in note:
            names = {*vars(value), *(value.model_extra or ())}.intersection(note[FIELDS_SET])
            object.__setattr__(value, "__pydantic_fields_set__", names)
    else:
        for name in {*getattr(value, "__dict__", ()), *getattr(value, "__dataclass_fields__", ())}:
            if name in note:  # The object may be frozen.
                object.__setattr__(value, name, _restore_part(getattr(value, name), name, note))
    return value
