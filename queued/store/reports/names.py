"""The one way in which typed text is matched to a name.

A name matches if it starts with the text, whatever the letter case and the spaces around the text.
The text means the name that equals it exactly, or else those that differ only in case or spaces.
"""

from __future__ import annotations

from collections.abc import Collection
from difflib import get_close_matches

from queued.store.driver.statement import Operation, execute
from queued.store.queue.claims import SHARED
from queued.store.queue.selection import BARE_KEYS

# For each filter, the columns of `job` that it reads. Each has an index in byte order.
COLUMNS = {
    "name": ("name",),
    "owner": ("owner",),
    "tenant": ("tenant",),
    "group": ("group_key",),
    "key": tuple(BARE_KEYS),
}
# For each kind of name, its indexed places: a table, a condition and an expression.
_INDEXED = {
    kind: [("job", f"{column} is not null", BARE_KEYS.get(column, column)) for column in columns]
    for kind, columns in COLUMNS.items()
} | {
    "schedule": [("schedule", "not is_removed", "name")],
    "schedule_owner": [("schedule", "not is_removed and owner <> ''", "owner")],
}
# The names that daemons and pauses declare, which no job need have. They are few enough to read.
_DECLARED = {
    "name": "select jsonb_object_keys(handlers || broken) from queued.daemon",
    "tenant": "select name from queued.paused('tenant')",
    "queue": "select jsonb_object_keys(queues) from queued.daemon"
    " union all select name from queued.paused('queue')"
    " where name not in (select name from queued.paused('handler'))",
    "limit": "select substr(name, 2) from queued.daemon, jsonb_to_recordset(limits) l(name text)"
    " where starts_with(name, %(shared)s) union all select name from queued.paused('limit')",
}


def matches(text: str, name: str) -> bool:
    """Whether a finder lists this name for this text."""
    return _lower(name).startswith(_lower(text.strip()))


def meant(text: str, names: Collection[str]) -> list[str]:
    """Those of these names that the text means."""
    for attempt in (text, text.strip()):
        if attempt in names:
            return [attempt]
    wanted = _lower(text.strip())
    return sorted({name for name in names if _lower(name.strip()) == wanted})


def chosen(text: str, names: Collection[str]) -> set[str]:
    """What a page shows of these names: those that the text means, or else all that match."""
    exact = meant(text, names) if text.strip() else []
    return set(exact) or {name for name in names if matches(text, name)}


def starting_with(kind: str, text: str, limit: int, after: str = "") -> Operation[list[str]]:
    """The first stored names of a kind that match, in byte order, from behind the name `after`."""
    return sorted((yield from _candidates(kind, text.strip(), limit, after)))[:limit]


def spellings(kind: str, text: str) -> Operation[list[str]]:
    """The stored names of a kind that the text means."""
    found: set[str] = set()
    for attempt in {text, text.strip()}:
        found |= yield from _candidates(kind, attempt, 2)
    return meant(text, found)


def other_spellings(kind: str, text: str) -> Operation[list[str]]:
    """The stored names that the text means. There are none if the text itself is one."""
    return [name for name in (yield from spellings(kind, text)) if name != text]


def resolve(kind: str, text: str) -> Operation[str]:
    """The one stored name that the text means, or else the text without the spaces around it."""
    found = (yield from spellings(kind, text)) if text.strip() else []
    return found[0] if len(found) == 1 else text.strip()


def similar(kind: str, text: str) -> Operation[list[str]]:
    """A few names of which the text may be a misspelling."""
    candidates: set[str] = set()
    for size in {1, (len(text) + 1) // 2}:
        candidates |= yield from _candidates(kind, text[:size], 50)
    return get_close_matches(text, candidates)


def _candidates(kind: str, prefix: str, limit: int, after: str = "") -> Operation[set[str]]:
    """At least the first `limit` names for each way of writing the prefix."""
    found: set[str] = set()
    for table, condition, expression in _INDEXED.get(kind, ()):
        rows = yield from execute(
            "select queued.names_starting_with(%(table)s, %(condition)s, %(expression)s,"
            " %(lower)s::text[], %(upper)s::text[], %(typed)s::text[], %(after)s,"
            " %(limit)s::integer)",
            table=table,
            condition=condition,
            expression=expression,
            lower=list(_lower(prefix)),
            upper=[_one_letter(letter.upper(), letter) for letter in prefix],
            typed=list(prefix),
            after=after,
            limit=limit,
        )
        found.update(name for [name] in rows)
    if kind in _DECLARED:
        rows = yield from execute(_DECLARED[kind], shared=SHARED)
        found.update(name for [name] in rows if name > after and matches(prefix, name))
    return found


def _lower(text: str) -> str:
    if text.isascii():
        return text.lower()
    return "".join(_one_letter(letter.lower(), letter) for letter in text)


def _one_letter(converted: str, letter: str) -> str:
    return converted if len(converted) == 1 else letter
