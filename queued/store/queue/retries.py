"""Retries failed and cancelled jobs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from queued.errors import CommitUnknown, DatabaseError, DatabaseUnavailable, WrongState
from queued.store.driver.giving_way import giving_way
from queued.store.driver.statement import Operation, Statement, number_array

_DEPENDANT_BATCHES = 20


@dataclass(frozen=True, slots=True)
class Retried:
    """The result of retrying one job."""

    id: int
    retried_as: int | None
    problem: str | None  # why the job was not retried
    merged: bool  # `retried_as` is another job with its key, which does its work.


def retry(
    job_id: int, priority: int | None, max_pending: int | None = None, *, fresh: bool = False
) -> Operation[int]:
    """Returns the id of the job's retry, or raises WrongState."""
    [answer] = yield from retry_many([job_id], priority, [0], max_pending, fresh=fresh)
    if answer.retried_as is None:
        raise WrongState(answer.problem)
    return answer.retried_as


def retry_many(
    ids: Sequence[int],
    priority: int | None,
    delays_s: Iterable[float],
    max_pending: int | None = None,
    *,
    fresh: bool = False,
) -> Operation[list[Retried]]:
    """Retries the jobs. `ids` must be ascending, and `delays_s` has one delay for each id."""
    rows = yield from giving_way(
        Statement(
            """select id, queued.within_backlog(new_job, %(max_pending)s::integer), problem,
                is_merged
            from unnest(%(ids)s::bigint[], %(delays)s::float8[]) given(id, delay_s), queued.retry(
                id, %(priority)s::integer, make_interval(secs => delay_s), %(fresh)s)""",
            {
                "ids": number_array(ids),
                "delays": number_array(delays_s),
                "priority": priority,
                "max_pending": max_pending,
                "fresh": fresh,
            },
            repeatable=False,
        )
    )
    yield from retry_dependants()
    return [Retried(*row) for row in rows]


def retry_dependants() -> Operation[None]:
    """Makes the first dependants of jobs that were just retried follow. Daemons do the rest."""
    with suppress(DatabaseError, DatabaseUnavailable, CommitUnknown):  # The retry itself is stored.
        for _ in range(_DEPENDANT_BATCHES):
            [[done]] = yield Statement("select queued.retry_dependants(true)")
            if not done:
                return
