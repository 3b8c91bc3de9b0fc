"""Prepares text for people to read."""

from __future__ import annotations

import re
from collections.abc import Sequence

# Colours and cursor movements, titles and links, and the choice of a character set.
_TERMINAL_CODE = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-9A-Z])"


def without_terminal_codes(text: str) -> str:
    """Removes the escape sequences with which programs colour their output."""
    return re.sub(_TERMINAL_CODE, "", text)


def visible(text: str) -> str:
    """Escapes control characters, so that a terminal shows them and does not act on them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def first_few(items: Sequence[object], limit: int = 3, total: int | None = None) -> str:
    """Lists up to `limit` items and counts the rest, as in "a, b, c and 2 more".

    `total` is how many there are, if `items` has only the first of them.
    """
    rest = (total or len(items)) - len(items[:limit])
    more = f" and {rest:,} more" if rest else ""
    return ", ".join(map(str, items[:limit])) + more
