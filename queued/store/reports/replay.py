"""Reads a stored job in the form in which a worker gets it."""

from __future__ import annotations

from typing import NamedTuple

from queued.protocol.jobs import JobList
from queued.store.driver.statement import Operation, execute


class Replay(NamedTuple):
    jobs: JobList  # only this one
    parents_without_result: list[int]  # They have not finished, or are no longer kept.


def read(job_id: int) -> Operation[Replay | None]:
    """The job as at its latest attempt or, if it is pending, its next."""
    rows = yield from execute(
        "select name, payload::text,"
        " (select date_part('epoch', run_at) from queued.job where id = j.id), json_build_object("
        "  'attempt', greatest(attempts + (state = 'pending')::integer, 1),"
        "  'max_attempts', max_attempts, 'owner', owner, 'meta', meta, 'tenant', tenant,"
        "  'has_steps', true,"
        "  'group_key', group_key, 'parents', results, 'failed_parents', failed),"
        " coalesce(missing, '{}')"
        " from queued.jobs j, lateral ("
        "  select (json_object_agg(id, result order by place)"
        "    filter (where state = 'completed'))::text,"
        "   array_agg(id order by place) filter (where state <> 'completed' and is_kept),"
        "   array_agg(id order by place) filter (where state is null or not is_kept)"
        "  from queued.parents(j.after)) parents(results, failed, missing)"
        " where id = %(id)s",
        id=job_id,
    )
    for name, payload, run_at, details, missing in rows:
        return Replay(JobList([job_id], [name], [payload], [run_at], [details]), missing)
    return None
