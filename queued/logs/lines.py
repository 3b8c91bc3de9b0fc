"""Formats an event as one line of JSON, or as text for a terminal."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import datetime
from itertools import islice
from typing import Any

import msgspec

from queued.system.printable import visible

Event = Mapping[str, Any]

# journald splits a line of stdout at 48 KB.
MAX_LINE_BYTES = 47_000
_MAX_FIELDS = 64
_MAX_KEY_LENGTH = 64
# JSON does not escape these, but terminals treat them as control codes or line ends.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_COLOURS = {"debug": "2", "warning": "33", "error": "31", "critical": "31"}
_encoder = msgspec.json.Encoder(enc_hook=str)


def as_json(event: Event) -> bytes:
    try:
        line = _encode(event)
        if len(line) <= MAX_LINE_BYTES:
            return line
    except Exception:  # The code below handles lone surrogates, cycles and a failing `__str__`.
        pass
    fields = {
        _clip(key, _MAX_KEY_LENGTH): _encodable(value)
        for key, value in islice(event.items(), _MAX_FIELDS)
    }
    room = MAX_LINE_BYTES
    while True:
        line = _encode({key: _fit(value, room) for key, value in fields.items()})
        if len(line) <= MAX_LINE_BYTES:
            return line
        room = room * 3 // 4


def as_text(event: Event, *, colour: bool) -> bytes:
    fields = msgspec.json.decode(as_json(event))
    clock = datetime.fromisoformat(fields.pop("timestamp")).astimezone().strftime("%H:%M:%S")
    level, name = fields.pop("level"), visible(str(fields.pop("event", "")))
    heading = f"{level:<7} {name:<15}"
    if colour:
        clock = f"\x1b[2m{clock}\x1b[0m"
        heading = f"\x1b[{_COLOURS.get(level, '1')}m{heading}\x1b[0m"
    words, below = [clock, heading], []
    for key, value in fields.items():
        if isinstance(value, str) and "\n" in value.strip():
            # The lines are indented so that none of them can be mistaken for an event.
            below += [f"    {key}:", *(f"    | {line}" for line in value.rstrip().split("\n"))]
        elif value is not None:
            is_word = isinstance(value, str) and re.fullmatch(r'[^\s"=]+', value)
            words.append(visible(f"{key}={value if is_word else _encode(value).decode()}"))
    return "\n".join([" ".join(words).rstrip(), *map(visible, below)]).encode()


def _encode(value: object) -> bytes:
    line = _encoder.encode(value)
    if line.isascii():
        return line
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", line.decode()).encode()


def _encodable(value: object) -> object:
    if isinstance(value, str):
        return value
    try:
        _encode(value)
    except Exception:
        try:
            return str(value)
        except Exception:
            return f"<unprintable {type(value).__name__}>"
    return value


def _fit(value: object, room: int) -> object:
    if isinstance(value, str):
        return _clip(value, room)
    encoded = _encode(value)
    return value if len(encoded) <= room else _clip(encoded.decode(), room)


def _clip(text: str, room: int) -> str:
    """Cuts out the middle, because both the start and the end of a traceback matter."""
    if len(text) > room:
        half = room // 2
        cut = len(text) - 2 * half
        text = f"{text[:half]}[... {cut} characters cut ...]{text[half + cut :]}"
    return text.encode(errors="backslashreplace").decode()
