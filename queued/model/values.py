"""Checks that values can be stored unchanged as JSON in PostgreSQL, before they are sent."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from datetime import timedelta
from math import isfinite
from typing import Any

from queued.errors import InvalidValue
from queued.model.units import MAX_DURATION, parse_duration

MAX_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 200
MAX_CHARACTERS_A_CALL = 128 * 1024 * 1024
TOO_MUCH_FOR_A_CALL = (
    "One call takes at most 128 MiB of payloads. Make several, with one `connection` "
    "if they must be stored together."
)

_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
_TOO_BIG = "is larger than 16 MiB as JSON. Store it elsewhere and send its address."


class _Refused(Exception):
    def __init__(self, problem: str, *, locate: bool = True) -> None:
        self.problem = problem
        self.locate = locate
        self.path = ""


def encode(value: object, what: str = "payload", *, tuples: bool = False) -> str:
    """The value as one line of JSON, or InvalidValue that names the place that cannot be stored."""
    try:
        _measure([value], 0, MAX_BYTES, (list, tuple) if tuples else (list,))
        text = _encode(value)
        if len(text) > MAX_BYTES // 4 and len(text.encode()) > MAX_BYTES:
            raise _Refused(_TOO_BIG)
    except _Refused as refused:
        raise InvalidValue(f"{what}{refused.path} {refused.problem}", what.split("[")[0]) from None
    except ValueError:
        raise InvalidValue(f"{what} holds an integer with too many digits.", what) from None
    return text


def encode_each(payloads: Iterable[object]) -> list[str]:
    """The payloads of one `enqueue_many`."""
    if isinstance(payloads, (str, bytes, Mapping)) or not isinstance(payloads, Iterable):
        raise InvalidValue("payloads must be a list, with one payload for each job.", "payloads")
    if type(payloads) is list and (encoded := _encode_together(payloads)):
        return encoded
    encoded = []
    characters = 0
    for payload in payloads:
        try:
            encoded.append(text := encode(payload))
        except InvalidValue as error:
            problem = str(error).removeprefix("payload")
            raise InvalidValue(f"payloads[{len(encoded)}]{problem}", "payloads") from None
        characters += len(text) + 16  # and about what PostgreSQL needs to keep it in an array
        if characters > MAX_CHARACTERS_A_CALL:
            raise InvalidValue(TOO_MUCH_FOR_A_CALL, "payloads")
    return encoded


def _encode_together(payloads: list[object]) -> list[str]:
    """Setting the encoder up costs more than a small payload does, so this uses it once.

    Returns nothing unless the payloads are valid and small. The separator cannot occur in them,
    since NUL is refused.
    """
    try:
        if payloads and _measure(payloads, 0, MAX_BYTES // 32, (list,)) >= 0:
            separated: list[object] = ["\0"] * (2 * len(payloads) - 1)
            separated[::2] = payloads
            return _encode(separated)[1:-1].split(',"\\u0000",')
    except (_Refused, ValueError):
        pass
    return []


def _measure(holder: Any, depth: int, room: int, sequences: tuple[type, ...]) -> int:
    """Checks the items of a dict or a sequence, which lie at `depth`.

    Returns the bytes left of the limit, so that a huge or cyclic value is refused early.
    """
    if depth > MAX_DEPTH:
        raise _Refused(
            f"is nested more than {MAX_DEPTH} levels deep, or holds itself.", locate=False
        )
    is_dict = isinstance(holder, dict)
    for key, item in holder.items() if is_dict else enumerate(holder):
        if is_dict:
            if not isinstance(key, str):
                raise _Refused(f"has a key of type {type_name(key)}. Keys must be strings.")
            # An identifier is always storable, and that is quicker to find out.
            if not key.isidentifier() and (problem := _text_problem(key)):
                raise _Refused(f"has a key that {problem}")
            room -= len(key)
        try:
            if isinstance(item, dict):
                room = _measure(item, depth + 1, room, sequences) - 1
            elif isinstance(item, str):
                if problem := _text_problem(item):
                    raise _Refused(problem)
                room -= len(item) + 2
            elif isinstance(item, int):
                room -= 1 + (item.bit_length() >> 3)
            elif item is None:
                room -= 1
            elif isinstance(item, float):
                if not isfinite(item):
                    raise _Refused(f"is {item}, which JSON cannot carry. Send null or a string.")
                room -= 3
            elif isinstance(item, sequences):
                room = _measure(item, depth + 1, room, sequences) - 1
            else:
                hint = "a list" if isinstance(item, (tuple, set, frozenset)) else "a JSON value"
                raise _Refused(f"is a {type_name(item)}, which JSON cannot carry. Send {hint}.")
        except _Refused as refused:
            if refused.locate and depth:
                refused.path = f"[{key!r:.60}]{refused.path}"
            raise
        room -= 1
        if room < -2:  # The last item has no comma after it.
            raise _Refused(_TOO_BIG, locate=False)
    return room


def type_name(value: object) -> str:
    """With its module, because a `numpy.bool` is not a `bool`."""
    kind = type(value)
    return f"{kind.__module__}.{kind.__name__}".removeprefix("builtins.")


def _text_problem(text: str) -> str | None:
    if "\0" in text:
        return "holds a NUL character, which PostgreSQL cannot store."
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            return "holds a lone surrogate, which is not valid Unicode."
    return None


def checked_text(value: object, what: str, max_length: int = 200) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= max_length:
        raise InvalidValue(f"{what} must be a string of 1 to {max_length} characters.", what)
    if problem := _text_problem(value):
        raise InvalidValue(f"{what} {problem}", what)
    return value


def checked_integer(value: object, what: str, minimum: int, maximum: int) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or not minimum <= value <= maximum:
        raise InvalidValue(f"{what} must be a whole number from {minimum} to {maximum}.", what)
    return value


def checked_delay(value: object, what: str = "delay") -> timedelta:
    if isinstance(value, str):
        try:
            return parse_duration(value)
        except InvalidValue as error:
            raise InvalidValue(f"{what}: {error}", what) from None
    if not isinstance(value, timedelta):
        raise InvalidValue(f'{what} must be a timedelta or a string with its unit, as "5m".', what)
    if not timedelta(0) <= value <= MAX_DURATION:
        raise InvalidValue(f"{what} must be from zero to 100 years.", what)
    return value


def storable(text: str, max_length: int) -> str:
    """Makes any text storable in PostgreSQL. A long text keeps its start and its end."""
    if len(text) > max_length:
        half = max_length // 2
        text = f"{text[:half]} [{len(text) - 2 * half} characters cut] {text[-half:]}"
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
