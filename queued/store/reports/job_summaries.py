"""Queries over many jobs that do not fetch their payloads, which may be large."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from queued.model.job import State
from queued.store.driver.statement import Operation, execute, number_array
from queued.store.queue.jobs import narrowed, newest
from queued.store.queue.selection import Selection


@dataclass(frozen=True, slots=True)
class Summary:
    """One row of the dashboard's job list."""

    id: int
    name: str
    state: State
    owner: str | None
    attempts: int
    max_attempts: int | None
    percent: float | None
    retried_as: int | None
    changed_at: datetime  # when it finished, started or was created
    last_message: str | None  # its error, phase or message


def summaries(selection: Selection, limit: int) -> Operation[list[Summary]]:
    """Returns summaries, newest first. They include errors, so they are for operators only."""
    rows = yield from newest(
        """id, name, state::text, owner, attempts, max_attempts, percent, retried_as,
        coalesce(finished_at, started_at, created_at), left(coalesce(
            case when state = 'failed' or state = 'pending' and (
                    select step from (select id, waits_for from queued.job_state) s(job_id, step)
                    where job_id = id) is null  -- A suspended job has got past its last error.
                then last_error
                when finished_at is null then phase end, message), 300)""",
        (yield from narrowed(selection, limit)),
        limit,
    )
    return [Summary(job_id, name, State(state), *rest) for job_id, name, state, *rest in rows]


def sizes(selection: Selection, limit: int) -> Operation[dict[int, int]]:
    """The bytes of each job's payload and result, the newest first."""
    columns = "id, octet_length(payload::text) + coalesce(octet_length(result::text), 0)"
    rows = yield from newest(columns, (yield from narrowed(selection, limit)), limit)
    return {job_id: int(size) for job_id, size in rows}


def fingerprints(ids: Collection[int]) -> Operation[dict[int, bytes]]:
    """For each job that exists, a value that changes whenever the job does."""
    rows = yield from execute(
        """select id, sha256(convert_to(
            row(state, attempts, phase, percent, message, run_at, started_at, priority,
                (select debounce_version from queued.job where id = jobs.id))::text, 'UTF8'))
        from queued.jobs where id = any(%(ids)s::bigint[])""",
        ids=number_array(ids),
    )
    return {job_id: bytes(fingerprint) for job_id, fingerprint in rows}
