"""Reads the signatures and annotations of the application's code. Nothing else may, because from
Python 3.14 reading evaluates them, and they may name what only a type checker imports."""

from __future__ import annotations

import inspect
import sys
from types import SimpleNamespace
from typing import Any, get_type_hints

from queued.errors import ConfigError


def signature_of(target: Any, **options: Any) -> inspect.Signature:
    """`inspect.signature`, in which an undefined name is a forward reference."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        options["annotation_format"] = Format.FORWARDREF
    return inspect.signature(target, **options)


def annotations_of(target: Any) -> dict[str, Any]:
    """The annotations of a function or a class, where an undefined name is a forward reference."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format, get_annotations

        return get_annotations(target, format=Format.FORWARDREF)
    return getattr(target, "__annotations__", {})


def type_hints(target: Any, name: str, namespace: dict[str, Any] | None = None) -> dict[str, Any]:
    """Resolves every annotation of a function, or raises ConfigError that calls it `name`."""
    try:
        return get_type_hints(target, namespace, include_extras=True)
    except NameError as error:
        raise ConfigError(
            f"{name} has an annotation that cannot be resolved ({error}). "
            "Import it at run time, and not only under TYPE_CHECKING"
        ) from None


def resolved(annotation: object, name: str, namespace: dict[str, Any]) -> Any:
    """Resolves one annotation, so that the function's others need not resolve."""
    alone = SimpleNamespace(__annotations__={"value": annotation})
    return type_hints(alone, name, namespace)["value"]
