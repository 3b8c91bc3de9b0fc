"""Reads payloads from the command line and from files."""

from __future__ import annotations

import io
import json
from collections import Counter
from collections.abc import Callable, Iterator
from typing import IO, Any

from queued.errors import InvalidValue, QueuedError
from queued.model.values import MAX_BYTES, MAX_DEPTH, encode

# Escapes can make a line six times as long as the payload that it holds.
_MAX_LINE_LENGTH = 6 * MAX_BYTES
_LINES_PER_BATCH = 10_000
_CHARACTERS_PER_BATCH = 4 * 1024 * 1024
# The first line of an indented JSON document, and how to turn that into JSON Lines.
_INDENTED = {
    "{": " To put indented JSON on one line, use `jq -c .`.",
    "[": " To get a line for each item of an array, use `jq -c '.[]'`.",
}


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


def batches(file: IO[bytes], name: str, advance: Callable[[int], None]) -> Iterator[list[str]]:
    """Yields the payloads of a JSON Lines file in batches, and reports progress to `advance`."""
    # Bytes that are not UTF-8 are let through here, so that `encoded` can refuse their line.
    text = io.TextIOWrapper(file, encoding="utf-8-sig", errors="surrogateescape")
    batch: list[str] = []
    characters = 0
    for number, line in enumerate(iter(lambda: text.readline(_MAX_LINE_LENGTH), ""), 1):
        characters += len(line)
        try:
            if len(line) == _MAX_LINE_LENGTH:
                raise InvalidValue("payload is larger than 16 MiB.")
            if not line.isspace():
                batch.append(encoded(line))
        except InvalidValue as error:
            fix = _INDENTED.get(line.strip(), "")
            raise QueuedError(f"{name}, line {number}: {error}{fix} Nothing was stored.") from None
        if len(batch) == _LINES_PER_BATCH or (batch and characters > _CHARACTERS_PER_BATCH):
            yield batch
            advance(characters)
            batch, characters = [], 0
    if batch:
        yield batch
