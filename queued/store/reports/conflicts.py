"""Finds names that running daemons define differently, as when two applications share a schema."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

from queued.store.driver.statement import Operation, execute
from queued.store.reports.daemons import IS_ALIVE

#: Two versions of one application may disagree for this long, during a rolling deploy.
DEPLOY_S = 900
FIX = (
    "If these are two applications, give each its own database.schema. "
    "If they are one, deploy the same config everywhere."
)


class Conflict(NamedTuple):
    """A handler or a schedule that has two definitions."""

    kind: str
    name: str
    definitions: tuple[str, str]  # each with the daemon that has it

    def __str__(self) -> str:
        return f'The {self.kind} "{self.name}" has two definitions: {"; ".join(self.definitions)}.'


class _Definitions(NamedTuple):
    host: str
    pid: int
    age_s: float
    handlers: dict[str, str]
    schedules: dict[str, str]

    def packages(self) -> set[str]:
        return {re.split("[.:]", call)[0] for call in self.handlers.values()}

    def describe(self, definition: str) -> str:
        text, _, digest = definition.partition("|")
        return f"{text}{f' [{digest[:6]}]' if digest else ''} on {self.host} (pid {self.pid})"


def conflicts() -> Operation[list[Conflict]]:
    """One conflict for each name on which living daemons disagree."""
    rows = yield from execute(f"""
        select distinct on (calls, schedules)
            host, pid, date_part('epoch', now() - defined_at), calls, schedules
        from queued.daemon where {IS_ALIVE}
        order by calls, schedules, defined_at""")
    pairs = combinations((_Definitions(*row) for row in rows), 2)
    found = {each[:2]: each for pair in pairs for each in _between(*pair)}
    return sorted(found.values())


def _between(one: _Definitions, other: _Definitions) -> Iterator[Conflict]:
    if one.packages() & other.packages() and min(one.age_s, other.age_s) < DEPLOY_S:
        return
    for kind, ours, theirs in (
        ("handler", one.handlers, other.handlers),
        ("schedule", one.schedules, other.schedules),
    ):
        for name in ours.keys() & theirs.keys():
            if ours[name] != theirs[name]:
                yield Conflict(kind, name, (one.describe(ours[name]), other.describe(theirs[name])))
