"""Reads a stored job in the form in which a worker gets it."""

from __future__ import annotations

import json
from typing import NamedTuple

from queued.protocol.history import History, KnownChild
from queued.protocol.jobs import HANDLERS_ATTEMPTS, JobList, JobRecord
from queued.protocol.steps import CHILDREN
from queued.store.driver.statement import Operation, execute
from queued.store.queue import jobs, steps
from queued.store.queue.selection import Selection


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


def history(job_id: int, *, fresh: bool = False) -> Operation[History]:
    """The job's steps, signals and children. A fresh one has only signals, as a fresh retry has."""
    signals = yield from execute(
        "select distinct on (s.name) s.name, s.data::text"
        " from queued.aliases(%(id)s::bigint) named join queued.job_signal s on s.job_id = named.id"
        " where %(fresh)s or not exists (select from queued.step w where w.job_id = %(id)s"
        "  and w.name = s.name and w.wake_at < s.sent_at)"
        " order by s.name, s.sent_at",
        id=job_id,
        fresh=fresh,
    )
    stored = [] if fresh else (yield from steps.load(job_id))
    children: dict[str, list[KnownChild]] = {}
    failed: set[int] = set()
    for step in stored:
        if step.kind == CHILDREN:
            children[step.name] = found = yield from _children(job_id, step.name)
            failed.update(child.id for child in found if child.state not in (None, "completed"))
            failed.update(json.loads(step.result or "{}").values())
    kept = []
    if failed:
        kept = yield from jobs.find(Selection(ids=list(failed)), len(failed), diagnostics=True)
    return History(stored, dict(map(tuple, signals)), children, [job.to_dict() for job in kept])


def _children(job_id: int, name: str) -> Operation[list[KnownChild]]:
    children: list[KnownChild] = []
    while True:
        page = yield from steps.children_page(job_id, name, len(children))
        children += (KnownChild(each.id, each.state, each.result) for each in page.children)
        if not page.more:
            return children
