"""Reads payloads from a JSON Lines file."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from typing import IO

from queued.client.json_text import encoded
from queued.errors import InvalidValue, QueuedError
from queued.model.values import MAX_BYTES

# Escapes can make a line six times as long as the payload that it holds.
_MAX_LINE_LENGTH = 6 * MAX_BYTES
_LINES_PER_BATCH = 10_000
_CHARACTERS_PER_BATCH = 4 * 1024 * 1024
# The first line of an indented JSON document, and how to turn that into JSON Lines.
_INDENTED = {
    "{": " To put indented JSON on one line, use `jq -c .`.",
    "[": " To get a line for each item of an array, use `jq -c '.[]'`.",
}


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
