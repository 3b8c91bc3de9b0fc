"""Text for paths, arguments and environment variables, whatever the locale is."""

from __future__ import annotations

import os
from collections.abc import Mapping


def encodable(text: str) -> str:
    """The text in a form that the system accepts: as UTF-8 if the locale cannot encode it."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return os.fsdecode(text.encode(errors="surrogateescape"))
    return text


def encodable_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """The same for each name and value of an environment."""
    return {encodable(name): encodable(value) for name, value in variables.items()}


def storable(text: str) -> str:
    """Undoes `encodable`, for the database. What is not UTF-8 becomes a replacement character."""
    try:
        return text.encode(errors="surrogateescape").decode(errors="replace")
    except UnicodeEncodeError:
        return text.encode(errors="replace").decode()
