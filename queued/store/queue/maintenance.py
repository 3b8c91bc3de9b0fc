"""Upkeep that any daemon does, a bounded batch at a time."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import NamedTuple

from queued.job import State
from queued.store.driver.statement import Operation, call, execute


def promote(most: int) -> Operation[int]:
    """Makes jobs whose time has come ready, and returns how many."""
    [[promoted]] = yield from call("select queued.promote(%(most)s)", most=most)
    return int(promoted)


class Place(NamedTuple):
    """The ids that `unblock` goes on from. Without them it starts at the beginning."""

    ended: int | None = None
    unchecked: int | None = None


def unblock(most: int, after: Place) -> Operation[tuple[int, Place, list[tuple[int, str, str]]]]:
    """How much it did, where to go on, and the id, name and message of each job it cancelled."""
    [[done, ids, *last]] = yield from call(
        "select * from queued.unblock(%(most)s, %(ended)s::bigint, %(unchecked)s::bigint)",
        most=most,
        **after._asdict(),
    )
    if not ids:
        return done, Place(*last), []
    rows = yield from execute(
        "select id, name, message from queued.history where id = any(%(ids)s::bigint[])", ids=ids
    )
    return done, Place(*last), [(job_id, name, message) for job_id, name, message in rows]


def expire(state: State, kept: timedelta, after_id: int, most: int) -> Operation[int | None]:
    """Deletes old jobs among the next `most`. Returns where to go on, or None at the end.

    It walks by id and stops at jobs too young to have expired, which spares every job an index.
    """
    [[_, last_id]] = yield from execute(
        "with seen as materialized (select id, created_at, finished_at from queued.history"
        "  where state = %(state)s::queued.state and id > %(after)s order by id limit %(most)s)"
        " select queued.purge(array_agg(id) filter (where finished_at < now() - %(kept)s)),"
        "  case when count(*) = %(most)s and min(created_at) < now() - %(kept)s then max(id) end"
        " from seen",
        state=state.value,
        kept=kept,
        after=after_id,
        most=most,
    )
    return None if last_id is None else int(last_id)


def fold_tally() -> Operation[None]:
    yield from execute("select queued.fold_tally()")


def count_waiting(most: int) -> Operation[int]:
    """Pending jobs that wait only for a slot or for their time, up to `most`."""
    [[count]] = yield from execute(
        "select count(*) from ((select from queued.live where gate = 'ready' order by name)"
        " union all (select from queued.live where gate = 'scheduled' order by run_at)"
        " limit %(most)s) waiting",
        most=most,
    )
    return int(count)


class Slot(NamedTuple):
    schedule: str
    definition: str
    written_at: datetime
    due: datetime
    handler: str
    payload: str
    priority: int
    overlap: bool


class Firing(NamedTuple):
    answer: str  # fired, overlap, done (by another daemon, or nothing was due), early, superseded
    job_id: int | None
    previous_slot: datetime


def fire(slot: Slot) -> Operation[Firing]:
    [row] = yield from execute(
        "select * from queued.fire(%(schedule)s, %(definition)s, %(written_at)s, %(due)s,"
        " %(handler)s, %(payload)s, %(priority)s, %(overlap)s)",
        **slot._asdict(),
    )
    return Firing(*row)
