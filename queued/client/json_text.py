"""Checks JSON that a person has typed, on the command line or in the dashboard."""

from __future__ import annotations

import json
from collections import Counter
from typing import Any

from queued.errors import InvalidValue
from queued.model.values import MAX_BYTES, MAX_DEPTH, encode


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InvalidValue(f"has the key {key!r:.60} twice. Keep one.")
    return value


_decode = json.JSONDecoder(object_pairs_hook=_object).decode


def encoded(text: str, what: str = "payload") -> str:
    """JSON text, checked and in the form in which it is stored."""
    # These characters are stored unchanged, and parsing each can take 100 bytes of memory.
    if len(text) > MAX_BYTES and sum(map(text.count, "[]{},:")) > MAX_BYTES:
        raise InvalidValue(f"{what} is larger than 16 MiB.")
    try:
        text.encode()
        value = _decode(text)
    except InvalidValue as error:
        raise InvalidValue(f"{what} {error}") from None
    except UnicodeError:
        raise InvalidValue(f"{what} is not UTF-8 text. Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        raise InvalidValue(
            f"{what} is not JSON ({error.msg.removesuffix(' at')} at column {error.pos + 1}). "
            'Write one value on one line, such as {"to": "ana@example.com"}.'
        ) from None
    except RecursionError:
        raise InvalidValue(f"{what} is nested more than {MAX_DEPTH} levels deep.") from None
    except ValueError:
        raise InvalidValue(f"{what} holds an integer with too many digits.") from None
    return encode(value, what)
