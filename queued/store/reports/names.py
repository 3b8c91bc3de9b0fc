"""Finds the handlers, owners, tenants, groups and keys of stored jobs, in any letter case."""

from __future__ import annotations

from difflib import get_close_matches

from queued.store.driver.statement import Operation, execute
from queued.store.queue.jobs import BARE_KEYS

# For each filter, the columns of `job` that it reads. Each has an index in byte order.
COLUMNS = {
    "name": ("name",),
    "owner": ("owner",),
    "tenant": ("tenant",),
    "group": ("group_key",),
    "key": tuple(BARE_KEYS),
}
_MAX_SPELLINGS = 20


def starting_with(field: str, text: str, limit: int) -> Operation[list[str]]:
    """Some values of the filter that start with the text. Those that equal it come first."""
    found: set[str] = set()
    for column in COLUMNS[field]:
        rows = yield from execute(
            "select queued.names_starting_with(%(column)s, %(expression)s, %(lower)s::text[],"
            " %(upper)s::text[], %(spellings)s::integer, %(limit)s::integer)",
            column=column,
            expression=BARE_KEYS.get(column, column),
            lower=[_one_letter(letter.lower(), letter) for letter in text],
            upper=[_one_letter(letter.upper(), letter) for letter in text],
            spellings=_MAX_SPELLINGS,
            limit=limit,
        )
        found.update(value for [value] in rows)
    return sorted(found, key=lambda value: (value != text, len(value), value))[:limit]


def spellings(field: str, text: str) -> Operation[list[str]]:
    """The values that the user may mean: the text itself, or else all that differ only in letter
    case or in the spaces around them."""
    for attempt in dict.fromkeys((text, text.strip())):
        found = yield from starting_with(field, attempt, _MAX_SPELLINGS)
        if attempt in found:
            return [attempt]
    return [value for value in found if value.strip().lower() == text.strip().lower()]


def similar(field: str, text: str) -> Operation[list[str]]:
    """A few values of which the text may be a misspelling."""
    candidates: set[str] = set()
    for size in {1, (len(text) + 1) // 2}:
        candidates.update((yield from starting_with(field, text[:size], 50)))
    return get_close_matches(text, candidates)


def _one_letter(converted: str, letter: str) -> str:
    return converted if len(converted) == 1 else letter
