"""Failed jobs, grouped by their cause."""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import UTC, datetime

from queued.job import State
from queued.store.driver.statement import Operation, execute
from queued.store.queue.jobs import Selection


@dataclass(frozen=True, slots=True)
class FailureGroup:
    """The failed jobs of one handler that share an error."""

    name: str
    error: str | None
    count: int
    unretried: int
    example_id: int  # the newest of them
    first_at: datetime
    last_at: datetime


def by_error(selection: Selection, limit: int) -> Operation[list[FailureGroup]]:
    """Groups the selected failures by their error, largest group first."""
    where, params = replace(selection, state=State.FAILED).where()
    rows = yield from execute(
        "select name, coalesce(last_error, message), count(*),"
        " count(*) filter (where retried_as is null), max(id), min(finished_at), max(finished_at)"
        f" from queued.failed_jobs where {where}"
        " group by 1, 2 order by 3 desc, 5 desc limit %(limit)s",
        limit=limit,
        **params,
    )
    return [
        FailureGroup(
            name, error, count, unretried, newest, first.astimezone(UTC), last.astimezone(UTC)
        )
        for name, error, count, unretried, newest, first, last in rows
    ]
