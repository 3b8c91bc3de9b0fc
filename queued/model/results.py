"""The text of a result: its JSON, and perhaps a note with what JSON cannot carry.

Only a typed reader uses the note, for example to give a time its zone. The database stores the two
apart, so every other reader gets plain JSON.
"""

from __future__ import annotations

import json
from typing import Any

_SEPARATOR = "\x1e"  # No JSON text can hold it.


def with_note(text: str, note: str | None) -> str:
    return f"{text}{_SEPARATOR}{note}" if note else text


def json_of(result: str | None) -> str:
    """The result's JSON alone."""
    return (result or "null").partition(_SEPARATOR)[0]


def value_of(result: str | None) -> Any:
    """The result as a JSON value."""
    return json.loads(json_of(result))


def note_of(result: str | None) -> str | None:
    return (result or "").partition(_SEPARATOR)[2] or None
