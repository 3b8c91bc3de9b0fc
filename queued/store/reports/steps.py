"""Lists a job's steps, for operators."""

from __future__ import annotations

import json
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from queued.protocol.steps import CALL, CHILDREN, SIGNAL, SLEEP
from queued.store.driver.statement import Operation, execute
from queued.store.reports import relatives

MAX_CHILDREN_NAMED = 10
_MAX_SIGNALS = 20


class StoredStep(NamedTuple):
    """A step of any kind: a function's call, a sleep, or a wait for a signal or for children."""

    number: int
    name: str
    kind: str
    stored_at: datetime
    started_at: datetime | None  # None for a program's step, whose duration is not known
    ended_at: datetime | None  # None while a signal or a child is awaited; a sleep's may be ahead
    wake_at: datetime | None  # the end of a sleep, or of a signal's timeout
    result: str | None  # JSON: what the function returned, or the signal's data
    error: str | None  # a failure that the handler has handled, in one line
    children: relatives.Family | None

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
        if self.children:
            counts = [f"{count:,} {state}" for state, count in self.children.counts.items()]
            parts.insert(0, ", ".join([counted_children(self.children.total), *counts]))
        return "; ".join(parts)


class FailedStep(NamedTuple):
    """The step whose exception has failed the job's latest attempt."""

    name: str
    error: str | None
    started_at: datetime | None  # None for a wait, which has its own stored step
    ended_at: datetime


class StepList(NamedTuple):
    total: int
    steps: list[StoredStep]  # oldest first
    failed: FailedStep | None = None
    awaited: str | None = None  # the name of the step at which the job is suspended


def counted_children(count: int) -> str:
    """The number with its noun."""
    return "1 child" if count == 1 else f"{count:,} children"


def read(
    job_id: int, last: int | None = None, before: int | None = None, max_length: int | None = None
) -> Operation[StepList]:
    """Returns all of the job's steps, or the last few whose numbers are below `before`.

    A result is cut after `max_length` characters, and is then no longer JSON.
    """
    [[total, awaited, name, error, duration_ms, ended_at]] = yield from execute(
        """select (select count(*) from queued.step where job_id = %(id)s),
            (select waits_for from queued.job_state where id = %(id)s
                and exists (select from queued.pending where id = %(id)s)), a.*
        from (select) one left join (
            select failed_step, error, failed_step_ms, finished_at from queued.attempt
            where job_id = %(id)s order by claim desc limit 1
        ) a on queued.state_of(%(id)s::bigint) in ('pending', 'failed')""",
        id=job_id,
    )
    failed = name and FailedStep(name, error, _start(ended_at, duration_ms), ended_at)
    if not total:
        return StepList(0, [], failed)
    # A signal's step gets the data only when the job runs again, so this looks for the signal too.
    rows = yield from execute(
        """select number, name, kind, stored_at, duration_ms, wake_at, sent_at, error, case
            when kind = 'children' then (select count(*) from json_object_keys(result::json))::text
            else left(coalesce(split_part(result, chr(30), 1), data::text), %(length)s::integer) end
        from (
            select * from queued.step
            where job_id = %(id)s and (number < %(before)s::integer) is not false
            order by number desc limit %(last)s::integer
        ) s left join lateral (
            select * from queued.first_signal(job_id, name)
            where kind = 'signal' and error is null and sent_at <= coalesce(wake_at, 'infinity')
        ) signal on true
        order by number""",
        id=job_id,
        last=last,
        before=before,
        length=max_length or 2**31 - 1,
    )
    calls = [row[1] for row in rows if row[2] == CHILDREN]
    families = yield from relatives.children(job_id, calls, MAX_CHILDREN_NAMED)
    return StepList(total, [_step(row, families.get(row[1])) for row in rows], failed, awaited)


def child_ids(job_id: int) -> Operation[dict[str, list[int]]]:
    """All children of each step, as their latest retries, in the order in which they were given."""
    rows = yield from execute(
        "select name, array(select latest_id from queued.parents(ids) order by place)"
        " from queued.step_children where job_id = %(id)s",
        id=job_id,
    )
    return {row[0]: row[1] for row in rows}


def early_signals(job_id: int) -> Operation[list[tuple[str, datetime]]]:
    """The latest signals for which the job has not waited yet, and when each was sent."""
    rows = yield from execute(
        """select s.name, s.sent_at from queued.aliases(%(id)s::bigint) named, lateral (
            select name, sent_at from queued.job_signal where job_id = named.id offset 0) s
        where (select true from queued.step where job_id = %(id)s and name = s.name) is null
        order by sent_at desc limit %(limit)s""",
        id=job_id,
        limit=_MAX_SIGNALS,
    )
    return [(name, sent_at) for name, sent_at in rows]


def _step(row: Any, children: relatives.Family | None) -> StoredStep:
    number, name, kind, stored_at, duration_ms, wake_at, sent_at, error, result = row
    kind = kind or (SLEEP if wake_at else CALL)  # Schema 2 stored no kind.
    started_at, ended_at = stored_at, wake_at
    if kind == CALL:
        started_at, ended_at = _start(stored_at, duration_ms), stored_at
        error = error and _exception_line(error)
    elif kind == SIGNAL and not error:
        ended_at = sent_at
    elif children:
        ended_at = children.finished_at
        if handled := int(result):  # how many failures the handler has seen and gone on from
            error = f"{counted_children(handled)} did not complete"
    ended_at = ended_at and max(ended_at, stored_at)  # A signal may have come before the wait.
    result = result if kind in (CALL, SIGNAL) else None
    return StoredStep(
        number, name, kind, stored_at, started_at, ended_at, wake_at, result, error, children
    )


def _start(end: datetime, duration_ms: float | None) -> datetime | None:
    return None if duration_ms is None else end - timedelta(milliseconds=duration_ms)


def _exception_line(stored: str) -> str:
    error = json.loads(stored)
    names = [name.removeprefix("builtins.") for name in error["classes"][:1]]
    return ": ".join(filter(None, (*names, " ".join(error["text"].split()))))
