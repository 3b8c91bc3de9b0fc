"""Cancels one job, in a transaction of its own or in the caller's."""

from __future__ import annotations

from typing import Any

from queued.model.job import Job
from queued.store.driver.giving_way import giving_way
from queued.store.driver.statement import Operation, Statement
from queued.store.queue import jobs


def cancel(
    job_id: int, owner: str | None, by: str | None, *, force: bool, connection: Any = None
) -> Operation[Job | None]:
    """Returns the job as it is afterwards, or None if there is no such job of this owner."""
    statement = Statement(
        f"select cardinality(queued.cancel_many(array(select id from {jobs.ONE_JOB}),"
        " nullif(%(by)s::text, ''), %(force)s::text::boolean))",
        {**jobs.one_job(job_id, owner), "by": by or "", "force": str(bool(force))},
        repeatable=False,
        connection=connection,
    )
    if connection is None:
        yield from giving_way(statement)
    else:  # The caller's transaction cannot start again, so it waits for its locks.
        yield statement
    return (yield from jobs.read(job_id, owner, connection))
