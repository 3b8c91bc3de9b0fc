"""Reads a stored job in the form in which a worker gets it."""

from __future__ import annotations

import json
from typing import NamedTuple

from queued.protocol.jobs import HANDLERS_ATTEMPTS, JobList, JobRecord
from queued.store.driver.statement import Operation, execute


class Replay(NamedTuple):
    jobs: JobList  # only this one
    parents_without_result: list[int]  # They have not finished, or are no longer kept.


def read(job_id: int) -> Operation[Replay | None]:
    """The job as at its latest attempt or, if it is pending, its next."""
    rows = yield from execute(
        "select name, payload::text,"
        " (select date_part('epoch', run_at) from queued.job where id = j.id), max_attempts,"
        " greatest(attempts + (state = 'pending')::integer, 1), owner, meta::text, tenant,"
        " group_key, results, failed, missing"
        " from queued.jobs j, lateral ("
        "  select (json_object_agg(id, result order by place)"
        "    filter (where state = 'completed'))::text,"
        "   array_agg(id order by place) filter (where state <> 'completed' and is_kept),"
        "   array_agg(id order by place) filter (where state is null or not is_kept)"
        "  from queued.parents(j.after)) parents(results, failed, missing)"
        " where id = %(id)s",
        id=job_id,
    )
    if not rows:
        return None
    name, payload, run_at, max_attempts, attempt, owner, meta, tenant, group_key = rows[0][:-3]
    results, failed, missing = rows[0][-3:]
    record = JobRecord(
        job_id,
        name,
        run_at,
        max_attempts or HANDLERS_ATTEMPTS,
        attempt,
        owner=owner,
        parents=results,
        meta=json.loads(meta or "null"),
        tenant=tenant,
        group_key=group_key,
        failed_parents=failed,
        has_steps=True,
    )
    return Replay(JobList.of(record, payload), missing or [])
