"""Prepares text for people to read."""

from collections.abc import Sequence


def visible(text: str) -> str:
    """Escapes control characters, so that a terminal shows them and does not act on them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def first_few(items: Sequence[object], limit: int = 3) -> str:
    """Lists up to `limit` items and counts the rest, as in "a, b, c and 2 more"."""
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(str, items[:limit])) + more
