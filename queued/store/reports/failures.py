"""Failed jobs, grouped by their cause."""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import UTC, datetime

from queued.model.job import State
from queued.store.driver.statement import Operation, execute
from queued.store.queue.selection import LAST_FAILURES, Selection


@dataclass(frozen=True, slots=True)
class FailureGroup:
    """The failed jobs of one handler that share a cause."""

    name: str
    error: str | None  # of the newest
    count: int
    unretried: int
    example_id: int  # the newest of them
    first_at: datetime
    last_at: datetime
    cause: str  # its id, which covers the handler too
    chained_error: str | None  # the first exception of the newest one's chain


def by_error(selection: Selection, limit: int, offset: int = 0) -> Operation[list[FailureGroup]]:
    """Groups the selected failures by their cause, largest group first."""
    where, params = replace(selection, state=State.FAILED).where()
    rows = yield from execute(
        f"""select name,
            (select coalesce(last_error, message) from queued.failed_jobs where id = newest),
            jobs, unretried, newest, first_at, last_at, queued.cause_id(name, signature),
            (select chained_error from {LAST_FAILURES} where job_id = newest)
        from (
            select name, signature, count(*) as jobs, max(id) as newest,
                count(*) filter (where retried_as is null) as unretried,
                min(finished_at) as first_at, max(finished_at) as last_at
            from queued.failed_jobs where {where}
            group by 1, 2 order by jobs desc, newest desc limit %(limit)s offset %(offset)s
        ) causes order by jobs desc, newest desc""",
        limit=limit,
        offset=offset,
        **params,
    )
    return [
        replace(each, first_at=each.first_at.astimezone(UTC), last_at=each.last_at.astimezone(UTC))
        for each in (FailureGroup(*row) for row in rows)
    ]


def any_error_has(text: str) -> Operation[bool]:
    """Whether the error of any stored attempt holds the text, in any letter case."""
    [[found]] = yield from execute(
        "select exists (select from queued.attempt"
        " where strpos(lower(error), lower(%(text)s)) > 0)",
        text=text,
    )
    return bool(found)
