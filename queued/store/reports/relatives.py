"""A job's parents and dependants, and what cancelling it would do."""

from __future__ import annotations

from dataclasses import dataclass

from queued.model.job import State
from queued.store.driver.statement import Operation, execute, number_array

MAX_COUNTED = 10_000


@dataclass(frozen=True, slots=True)
class Relative:
    """A parent or a dependant."""

    id: int
    name: str
    state: State


@dataclass(frozen=True, slots=True)
class Cancellation:
    """What depends on a job's cancellation, and how far that has come."""

    dependants: int  # pending jobs that need it to complete, counted up to MAX_COUNTED
    is_forced: bool  # Someone has asked for its process to be killed.


def describe(ids: list[int]) -> Operation[list[Relative]]:
    """Returns those of the jobs that are still kept, the oldest first."""
    if not ids:
        return []
    rows = yield from execute(
        "select id, name, state::text from queued.jobs where id = any(%(ids)s::bigint[])"
        " order by id",
        ids=number_array(ids),
    )
    return [Relative(job_id, name, State(state)) for job_id, name, state in rows]


def dependant_ids(job_id: int) -> Operation[list[int]]:
    """Up to MAX_COUNTED of the jobs that were enqueued after this one, in ascending order."""
    # With the limit inside, PostgreSQL might read the whole table in the hope of early matches.
    [[ids]] = yield from execute(
        """with found as materialized (select id from queued.dependants(%(id)s::bigint))
        select array(select id from found limit %(limit)s)""",
        id=job_id,
        limit=MAX_COUNTED,
    )
    return sorted(ids)


def cancellation(job_id: int) -> Operation[Cancellation]:
    """Counts only direct dependants. Their own dependants follow them."""
    [[dependants, is_forced]] = yield from execute(
        """select (select count(*) from (
                select from queued.dependency d
                where parent_id = %(id)s and must_complete
                    and (select true from queued.pending where id = d.child_id)
                limit %(limit)s) waiting),
            exists (select from queued.job_state where id = %(id)s and forced)""",
        id=job_id,
        limit=MAX_COUNTED,
    )
    return Cancellation(dependants, is_forced)
