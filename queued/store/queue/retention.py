"""The retention that daemons have set, which the daemons that set none follow."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import timedelta
from typing import NamedTuple

from queued.model.job import State
from queued.store.driver.statement import Operation, execute


class Rule(NamedTuple):
    kept: timedelta | None  # None is for ever.
    after_id: int = 0  # Jobs up to this id are older than the record of retention, and are kept.


def share(own: Mapping[State, Rule]) -> Operation[dict[State, Rule]]:
    """Stores a daemon's own rules. Returns them with the stored rules of the other states."""
    rows = yield from execute(
        "select state::text, extract(epoch from kept)::float8, after_id from queued.retention"
    )
    stored = {
        State(state): Rule(None if seconds is None else timedelta(seconds=seconds), after_id)
        for state, seconds, after_id in rows
    }
    for state, rule in own.items():
        if stored.get(state) != rule:
            yield from execute(
                "insert into queued.retention (state, kept)"
                " values (%(state)s::queued.state, %(kept)s::interval)"
                " on conflict (state) do update set kept = excluded.kept, after_id = 0"
                " returning state::text",
                state=state.value,
                kept=rule.kept,
            )
    return {**stored, **own}
