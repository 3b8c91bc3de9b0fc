"""The distinct errors of a set of jobs, which an operator sees before acting on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from queued.store.driver.statement import Operation, Statement, number_array
from queued.store.queue.selection import LAST_FAILURES


@dataclass(frozen=True, slots=True)
class DistinctError:
    """The jobs of one cause whose latest failure has the same error."""

    name: str
    error: str  # of the newest
    count: int
    example_id: int  # the newest of them
    cause: str  # As a filter, this id selects only the jobs with this error.
    numbers_differ: bool  # whether it stands for several errors that differ in numbers and ids
    chained_error: str | None  # the first exception of the newest one's chain


def distinct_errors(ids: Sequence[int], limit: int) -> Operation[list[DistinctError]]:
    """The commonest errors of these jobs' latest failures.

    If there are more than `limit`, those that differ only in numbers and ids count as one.
    """
    rows = yield Statement(
        f"""with failure as materialized (
            select id, (select name from queued.job where id = given.id), signature, text_id,
                wording_id
            from unnest(%(ids)s::bigint[]) given(id), lateral (
                select signature, text_id, wording_id from {LAST_FAILURES}
                where job_id = id limit 1) latest
        ), listed as (
            select name, signature, count(*) as jobs, max(id) as newest,
                min(text_id) <> max(text_id) as numbers_differ, error_id
            from (select *, case when (
                    select count(*) <= %(limit)s from (
                        select distinct name, signature, text_id from failure) texts)
                then text_id else wording_id end as error_id from failure) identified
            group by name, signature, error_id order by jobs desc, newest desc limit %(limit)s
        )
        select name, (select error from {LAST_FAILURES} where job_id = newest), jobs, newest,
            queued.cause_id(name, signature) || '-' || error_id, numbers_differ,
            (select chained_error from {LAST_FAILURES} where job_id = newest)
        from listed order by jobs desc, newest desc""",
        {"ids": number_array(ids), "limit": limit},
        timeout_s=600,
    )
    return [DistinctError(*row) for row in rows]
