"""A job's parents, dependants and children, and what cancelling or killing it would do."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from queued.model.job import State
from queued.store.driver.statement import Operation, execute, number_array

MAX_COUNTED = 10_000
NOT_KEPT = "no longer kept"
_MAX_CALLS_COUNTED = 5_000
_MAX_DEPTH = 1_000
_FAILURES_FIRST = ("failed", "cancelled", NOT_KEPT, "running", "pending", "completed")


@dataclass(frozen=True, slots=True)
class Relative:
    """A job that the page of another job names."""

    id: int
    name: str
    state: State
    error: str | None  # only if it has failed


@dataclass(frozen=True, slots=True)
class Family:
    """A summary of related jobs. Each counts once, as its latest retry."""

    counts: dict[str, int]  # by state, failures first
    ids: dict[str, list[int]]  # the first few in each state
    finished_at: datetime | None  # when the last one ended, if all have

    @classmethod
    def of(cls, rows: Iterable[Sequence[Any]]) -> Family:
        """Reads the rows of the SQL function count_states."""
        found = {state or NOT_KEPT: rest for state, *rest in rows}
        states = [state for state in _FAILURES_FIRST if state in found]
        ends = [end for _, _, end in found.values() if end]
        is_over = not found.keys() & {"running", "pending"}
        return cls(
            {state: found[state][0] for state in states},
            {state: sorted(found[state][1]) for state in states},
            max(ends) if ends and is_over else None,
        )

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    @property
    def unfinished(self) -> int:
        return self.counts.get("running", 0) + self.counts.get("pending", 0)

    def first(self, limit: int, states: Sequence[str] = _FAILURES_FIRST) -> list[int]:
        """Some of the ids, failures first."""
        return [each for state in states for each in self.ids.get(state, ())][:limit]


@dataclass(frozen=True, slots=True)
class Cancellation:
    """What depends on a job's cancellation, and how far that has come."""

    dependants: int  # pending jobs that need it to complete, counted up to MAX_COUNTED
    is_forced: bool  # Someone has asked for its process to be killed.


@dataclass(frozen=True, slots=True)
class Tree:
    """The jobs that a cancellation of `root_id` would reach."""

    root_id: int
    unfinished: int  # with the root
    is_exact: bool  # Otherwise there may be more.


def describe(ids: Sequence[int]) -> Operation[dict[int, Relative]]:
    """Returns those of the jobs that are still kept, by id."""
    if not ids:
        return {}
    rows = yield from execute(
        "select id, name, state::text, case when state = 'failed' then last_error end"
        " from queued.jobs where id = any(%(ids)s::bigint[])",
        ids=number_array(list(ids)),
    )
    return {row[0]: Relative(row[0], row[1], State(row[2]), row[3]) for row in rows}


def family(ids: list[int], max_ids: int, after: int = 0) -> Operation[Family]:
    """Summarises those of the jobs whose latest id is above `after`.

    It names up to `max_ids` in each state.
    """
    if not ids:
        return Family.of(())
    rows = yield from execute(
        "select state::text, total, ids, finished_at"
        " from queued.count_states(queued.id_ranges(%(ids)s::bigint[]), %(max_ids)s::integer,"
        " %(after)s::bigint)",
        after=after,
        ids=number_array(ids),
        max_ids=max_ids,
    )
    return Family.of(rows)


def children(
    job_id: int, steps: list[str], max_ids: int, after: int = 0
) -> Operation[dict[str, Family]]:
    """`family` for the children of each of these steps, by the step's name."""
    if not steps:
        return {}
    rows = yield from execute(
        """select s.name, c.state::text, c.total, c.ids, c.finished_at
        from queued.step_children s,
            queued.count_states(s.id_ranges, %(max_ids)s::integer, %(after)s::bigint) c
        where s.job_id = %(id)s and s.name = any(%(steps)s::text[])""",
        id=job_id,
        steps=steps,
        max_ids=max_ids,
        after=after,
    )
    by_step: dict[str, list[Sequence[Any]]] = {name: [] for name in steps}
    for name, *counted in rows:
        by_step[name].append(counted)
    return {name: Family.of(counted) for name, counted in by_step.items()}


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


def ancestors(job_id: int) -> Operation[list[int]]:
    """The job that called this one, the job that called that, and so on, as their latest jobs."""
    rows = yield from execute(
        """with recursive line(id, depth) as (
            select %(id)s::bigint, 0
            union all
            select (select queued.latest(parent_id) from queued.job where id = line.id), depth + 1
            from line where id is not null and depth < %(max_depth)s
        )
        select id from line where depth > 0 and id is not null order by depth""",
        id=job_id,
        max_depth=_MAX_DEPTH,
    )
    return list(dict.fromkeys(each for [each] in rows if each != job_id))


def tree(root_id: int) -> Operation[Tree]:
    """Counts an unfinished job, its unfinished children, and theirs."""
    [[unfinished, is_complete]] = yield from execute(
        "select * from queued.count_descendants(%(id)s::bigint, %(max_calls)s::integer)",
        id=root_id,
        max_calls=_MAX_CALLS_COUNTED,
    )
    return Tree(root_id, unfinished + 1, is_complete)


def neighbour_ids(job_id: int) -> Operation[list[int]]:
    """The other jobs that this running job's daemon holds in the same queue, started ones first.

    Those that share its process are among them. The database does not record processes.
    """
    rows = yield from execute(
        """with held as (
            select daemon_id, ids, started, coalesce(c.queue, d.handlers ->> c.name) as queue
            from queued.claimed c left join queued.daemon d on d.id = c.daemon_id
        )
        select id from held own, held other, unnest(other.ids) id
        where %(id)s::bigint = any(own.ids) and id <> %(id)s and other.daemon_id = own.daemon_id
            and other.queue is not distinct from own.queue
        order by id <> all(other.started), id""",
        id=job_id,
    )
    return [each for [each] in rows]
