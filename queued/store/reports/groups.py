"""Lists groups, and counts their jobs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from queued.model.job import State
from queued.store.driver.statement import Operation, Statement, execute
from queued.store.queue.selection import Selection
from queued.store.reports import names

_SMALL_GROUP = 600


@dataclass(frozen=True, slots=True)
class GroupEntry:
    """A group's key, and its newest job."""

    key: str
    job_id: int
    name: str
    created_at: datetime


def starting_with(prefix: str, after: str, limit: int) -> Operation[list[GroupEntry]]:
    """Lists groups by key. It skips from key to key, so the groups' sizes do not matter."""
    keys = yield from names.starting_with("group", prefix, limit, after)
    rows = yield from execute(
        """select key, id, name, created_at
        from unnest(%(keys)s::text[]) with ordinality found(key, place), lateral (
            select id, name, created_at, group_key from queued.job where group_key <= key
            order by group_key desc, id desc limit 1) newest
        where group_key = key order by place""",
        keys=keys,
    )
    return [GroupEntry(*row) for row in rows]


def counts(key: str, owner: str | None, *, is_owners_own: bool | None) -> Operation[dict[str, int]]:
    """How many jobs are in each state, each once and as its latest job. None matches all."""
    rows = yield from execute(
        "select state, jobs"
        " from queued.group_counts(%(key)s::text, %(owner)s::text, %(own)s::boolean)",
        key=key,
        owner=owner,
        own=is_owners_own,
    )
    return {state.value: 0 for state in State} | {row[0]: row[1] for row in rows}


def counts_of_small(keys: Sequence[str]) -> Operation[dict[str, dict[str, int]]]:
    """As `counts` for every owner, but only for those of the groups that are quick to count."""
    rows = yield from execute(
        """select key, state, jobs from (
            select key from unnest(%(keys)s::text[]) key where (
                select id from queued.job where group_key >= key and group_key <= key
                order by group_key, id offset %(size)s limit 1) is null offset 0
        ) small, queued.group_counts(key, null, null)""",
        keys=list(keys),
        size=_SMALL_GROUP,
    )
    found: dict[str, dict[str, int]] = {}
    for key, state, jobs in rows:
        found.setdefault(key, {})[state] = jobs
    return found


def latest_in_state(members: Selection, state: State) -> Operation[list[int]]:
    """The latest jobs of these members that have failed, or were cancelled, as `state` says."""
    where, params = members.where()
    [[ids]] = yield Statement(
        "select array(select distinct latest from queued.jobs, queued.latest(id) latest"
        f" where {where} and state in ('failed', 'cancelled')"
        " and queued.state_of(latest) = %(wanted)s::queued.state)",
        {**params, "wanted": state.value},
        timeout_s=600,
    )
    return list(ids)
