"""Lists a job's steps, for operators."""

from __future__ import annotations

from datetime import datetime
from typing import NamedTuple

from queued.store.driver.statement import Operation, execute


class StoredStep(NamedTuple):
    name: str
    stored_at: datetime
    wake_at: datetime | None  # Only a sleep has one.
    result: str  # JSON


class StepList(NamedTuple):
    total: int
    steps: list[StoredStep]  # oldest first


def read(job_id: int, last: int | None = None) -> Operation[StepList]:
    """Returns all of the job's steps, or only the last few."""
    rows = yield from execute(
        "select count(*) over (), name, stored_at, wake_at, queued.result_json(result)::text"
        " from queued.step where job_id = %(id)s order by number desc limit %(last)s::integer",
        id=job_id,
        last=last,
    )
    return StepList(rows[0][0] if rows else 0, [StoredStep(*row[1:]) for row in reversed(rows)])
