"""Upkeep that any daemon does, a bounded batch at a time."""

from __future__ import annotations

from datetime import timedelta
from typing import Any, NamedTuple

from queued.model.job import State
from queued.store.driver.statement import Operation, call, execute


def promote(batch_size: int) -> Operation[int]:
    """Makes jobs whose time has come ready, and returns how many."""
    [[promoted]] = yield from call("select queued.promote(%(size)s)", size=batch_size)
    return int(promoted)


def cancel_expired(batch_size: int) -> Operation[dict[str, int]]:
    """Cancels pending jobs that have expired, and returns how many of each handler."""
    [[counts]] = yield from call("select queued.cancel_expired(%(size)s)", size=batch_size)
    return dict(counts or {})


class Unblocked(NamedTuple):
    done: int | None  # How many jobs it has dealt with. None if there were none to look at.
    released: int | None  # How many jobs are no longer blocked.
    cancelled: list[dict[str, Any]] | None  # The id, name and message of each job it cancelled.


def unblock(batch_size: int) -> Operation[Unblocked]:
    """Releases or cancels the blocked jobs that have stopped waiting."""
    [row] = yield from call("select * from queued.unblock(%(size)s)", size=batch_size)
    return Unblocked(*row)


def apply_deferred(after_id: int) -> Operation[tuple[int, int | None]]:
    """Carries out deferred enqueues. Returns for how many jobs, and where to go on, if anywhere."""
    [[done, last_id]] = yield from call(
        "select * from queued.apply_deferred(%(after)s::bigint)", after=after_id
    )
    return done, last_id


def retry_dependants() -> Operation[int]:
    """Makes the next dependants of retried jobs follow, and returns how many."""
    [[done]] = yield from execute("select queued.retry_dependants(false)")
    return int(done)


def expire(state: State, kept: timedelta, after_id: int, batch_size: int) -> Operation[int | None]:
    """Deletes the old jobs among the next. Returns where to go on, or None at the end."""
    [[last_id]] = yield from execute(
        "select queued.expire(%(state)s::queued.state, %(kept)s, %(after)s, %(size)s)",
        state=state.value,
        kept=kept,
        after=after_id,
        size=batch_size,
    )
    return None if last_id is None else int(last_id)


def fold_job_stats() -> Operation[None]:
    yield from execute("select queued.fold_job_stats()")


def count_waiting(limit: int) -> Operation[int]:
    """Counts the pending jobs, up to the limit."""
    [[count]] = yield from execute(
        "select count(*) from (select from queued.pending order by id desc limit %(limit)s) newest",
        limit=limit,
    )
    return int(count)
