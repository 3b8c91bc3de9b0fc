"""Tells, without pydantic, whether JSON carries the values of an annotation unchanged."""

from __future__ import annotations

import builtins
import re
import sys
import types
from collections.abc import Mapping, Sequence
from typing import Any, ForwardRef, Literal, Optional, Union, get_args, get_origin

from queued.worker.signatures import annotations_of

_SCALARS = (None, type(None), str, int, float, bool)
_UNIONS = (Optional, Union, getattr(types, "UnionType", Union))
_JSON_TYPES = (*_SCALARS, *_UNIONS, Any, object, Literal, list, dict, Mapping, Sequence)
_LITERAL_TEXT = re.compile(r"""Literal\[(?:"[^"]*"|'[^']*'|[-\d,\s]|True|False|None)*\]""")
_DOTTED_NAME = re.compile(r"[^\W\d][\w.]*")
_UNKNOWN = object()


def is_json_type(annotation: Any, namespace: dict[str, Any], seen: tuple[Any, ...] = ()) -> bool:
    if annotation in _JSON_TYPES or annotation in seen:  # A type may refer to itself.
        return True
    origin = get_origin(annotation)
    if origin is Literal:
        return all(type(value) in _SCALARS for value in get_args(annotation))
    if origin is not None:
        parts = [origin, *get_args(annotation)]
    elif isinstance(annotation, ForwardRef):
        parts = [annotation.__forward_arg__]
    elif isinstance(annotation, str):
        # It is not evaluated, because Python 3.9 has no `int | None`.
        names = _DOTTED_NAME.findall(_LITERAL_TEXT.sub("Literal", annotation))
        parts = [_look_up(name, namespace) for name in names]
    elif hasattr(annotation, "__supertype__"):  # a NewType
        parts = [annotation.__supertype__]
    elif hasattr(annotation, "__total__"):  # a TypedDict
        parts = list(annotations_of(annotation).values())
        namespace = getattr(sys.modules.get(annotation.__module__), "__dict__", namespace)
    else:
        return getattr(annotation, "_name", None) in ("Required", "NotRequired")
    return all(is_json_type(part, namespace, (*seen, annotation)) for part in parts)


def _look_up(name: str, namespace: dict[str, Any]) -> object:
    first, *attributes = name.split(".")
    found = namespace.get(first, getattr(builtins, first, _UNKNOWN))
    for attribute in attributes:
        found = getattr(found, attribute, _UNKNOWN)
    return found
