"""Lists a job's steps, for operators."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from queued.protocol.steps import CALL, CHILDREN, SIGNAL, SLEEP
from queued.store.driver.statement import Operation, execute

_CHILD_STATES = ("completed", "failed", "cancelled", "unfinished")


class StoredStep(NamedTuple):
    """A step of any kind: a function's call, a sleep, or a wait for a signal or for children."""

    name: str
    kind: str
    stored_at: datetime
    wake_at: datetime | None  # the end of a sleep, or of a signal's timeout
    result: str | None  # JSON: what the function returned, or the signal's data
    error: str | None  # a failure that the handler has handled, in one line
    children: list[int]  # each one's latest retry, in the order given
    child_counts: dict[str, int]  # by final state, or "unfinished"

    def summary(self, format_time: Callable[[datetime], str]) -> str:
        """What there is to say besides the result and the children's ids. It may be empty."""
        until = self.wake_at and format_time(self.wake_at)
        if self.kind == SLEEP:
            return f"sleep until {until}"
        if self.kind == SIGNAL:
            if self.result is not None:
                return "signal received"
            if self.error:
                return f"signal timed out at {until}"
            return "signal not received" + (f", timeout at {until}" if until else "")
        parts = [f"handled error: {self.error}"] if self.error else []
        if self.kind == CHILDREN:
            counts = ", ".join(f"{count:,} {state}" for state, count in self.child_counts.items())
            parts.insert(0, f"{counted_children(len(self.children))}, {counts}")
        return "; ".join(parts)


class StepList(NamedTuple):
    total: int
    steps: list[StoredStep]  # oldest first


def counted_children(count: int) -> str:
    """The number with its noun."""
    return "1 child" if count == 1 else f"{count:,} children"


def read(job_id: int, last: int | None = None) -> Operation[StepList]:
    """Returns all of the job's steps, or only the last few."""
    # A signal's step gets the data only when the job runs again, so this looks for the signal too.
    rows = yield from execute(
        """select total, name, kind, stored_at, wake_at, error, child.ids, child.states,
            coalesce(queued.result_json(result)::text, (
                select data::text from queued.first_signal(job_id, name)
                where kind = 'signal' and error is null and sent_at <= coalesce(wake_at, 'infinity')
            ))
        from (
            select count(*) over () as total, * from queued.step
            where job_id = %(id)s order by number desc limit %(last)s::integer
        ) s
        left join queued.step_children c using (job_id, name), lateral (
            select array_agg(latest_id order by place), array_agg(state::text)
            from queued.parents(c.ids) where c.ids is not null
        ) child(ids, states)
        order by number""",
        id=job_id,
        last=last,
    )
    return StepList(rows[0][0] if rows else 0, [_step(*row[1:]) for row in rows])


def _step(
    name: str,
    kind: str | None,
    stored_at: datetime,
    wake_at: datetime | None,
    error: str | None,
    children: list[int] | None,
    states: list[str | None] | None,
    result: str | None,
) -> StoredStep:
    kind = kind or (SLEEP if wake_at else CALL)  # Schema 2 stored no kind.
    if kind == CHILDREN and result is not None:  # It lists the failures that the handler has seen.
        error = f"{counted_children(len(json.loads(result)))} did not complete"
    elif kind == CALL and error is not None:
        error = _exception_line(error)
    found = Counter(state or "unfinished" for state in states or ())
    counts = {state: found[state] for state in _CHILD_STATES if found[state]}
    result = result if kind in (CALL, SIGNAL) else None
    return StoredStep(name, kind, stored_at, wake_at, result, error, children or [], counts)


def _exception_line(stored: str) -> str:
    error = json.loads(stored)
    names = [name.removeprefix("builtins.") for name in error["classes"][:1]]
    return ": ".join(filter(None, (*names, " ".join(error["text"].split()))))
