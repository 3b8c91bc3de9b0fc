"""Stores the steps and children of running jobs, and reads them for a later attempt."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import Any, NamedTuple

from msgspec.json import encode

from queued.errors import WrongState
from queued.protocol.steps import Child, NewChildren, Step
from queued.store.driver.giving_way import giving_way
from queued.store.driver.statement import Operation, Statement, call
from queued.store.queue.new_jobs import submit_each

# A page ends at either limit, so that the daemon's memory does not grow with a job's history.
_PAGE_ROWS = 2000
_PAGE_BYTES = 256 * 1024


class NewSteps(NamedTuple):
    """Steps that are stored together, for the attempt that has this claim."""

    job_id: int
    claim: int
    steps: Sequence[Step]


class Written(NamedTuple):
    changes: dict[str, Any]  # the fields in which the last step now differs from the one given
    is_cancel_requested: bool


def store(writes: Sequence[NewSteps]) -> Operation[list[Written | None]]:
    """Answers for each write. The answer is None if its claim has lost the job."""
    rows = yield from call(
        "select * from queued.store_steps(%(steps)s::json)", steps=_as_json(writes)
    )
    held = {(job_id, claim, name): rest for job_id, claim, name, *rest in rows}
    answers: list[Written | None] = []
    for job_id, claim, steps in writes:
        if (found := held.get((job_id, claim, steps[-1].name))) is None:
            answers.append(None)
            continue
        is_cancel_requested, signal = found
        answers.append(Written(signal or {}, is_cancel_requested))
    return answers


def _as_json(writes: Sequence[NewSteps]) -> str:
    rows = [
        {"job_id": job_id, "claim": claim, **step._asdict()}
        for job_id, claim, steps in writes
        for step in steps
    ]
    return encode(rows).decode()


def start_children(
    write: NewSteps, children: Sequence[NewChildren], is_cleaning_up: bool
) -> Operation[bool]:
    """Stores the steps, with the children of the last, unless they are stored already.

    It stores nothing, and returns False, if the job has been asked to stop and is not cleaning up.
    """
    ids, params = submit_each(children, write.job_id, as_children=True)
    statement = Statement(
        "select coalesce(queued.before_children(%(job)s::bigint, %(claim)s::bigint, %(step)s::text,"
        " %(is_cleaning_up)s), queued.store_children(%(job)s::bigint, %(step)s::text,"
        f" %(steps)s::json, string_to_array({ids}, ',')::bigint[]))",
        {
            "job": write.job_id,
            "claim": write.claim,
            "step": write.steps[-1].name,
            "steps": _as_json([write]),
            "is_cleaning_up": is_cleaning_up,
            **params,
        },
        timeout_s=600,
        frequent=True,
    )
    [[answer]] = yield from giving_way(statement, inf)
    if answer == "lost":
        raise job_lost(write.job_id)
    return bool(answer == "stored")


def job_lost(job_id: int) -> WrongState:
    return WrongState(f"This run no longer holds job {job_id}, so it cannot use steps.")


def load_page(job_id: int, after: str) -> Operation[tuple[list[Step], bool]]:
    """The next steps in the order of their names, and whether more may follow."""
    rows = yield from call(
        "select * from queued.read_steps(%(id)s::bigint, %(after)s::text, %(rows)s, %(bytes)s)",
        id=job_id,
        after=after,
        rows=_PAGE_ROWS,
        bytes=_PAGE_BYTES,
    )
    return [Step(*row[:-1]) for row in rows], bool(rows and rows[-1][-1])


def load(job_id: int) -> Operation[list[Step]]:
    """All of the job's steps, in the order in which they were stored."""
    steps, more = yield from load_page(job_id, "")
    while more:
        page, more = yield from load_page(job_id, steps[-1].name)
        steps += page
    return sorted(steps, key=lambda step: step.number)


class ChildrenPage(NamedTuple):
    children: list[Child]
    more: bool
    is_cancel_requested: bool


def children_page(job_id: int, name: str, skipped: int) -> Operation[ChildrenPage]:
    """The next children of a step, in the order in which they were given."""
    rows = yield from call(
        "select id, state::text, result, more, is_cancel_requested from queued.read_children("
        "%(id)s::bigint, %(name)s::text, %(skipped)s, %(rows)s, %(bytes)s)",
        id=job_id,
        name=name,
        skipped=skipped,
        rows=_PAGE_ROWS,
        bytes=_PAGE_BYTES,
    )
    more, is_cancel_requested = rows[-1][3:] if rows else (False, False)
    return ChildrenPage([Child(*row[:3]) for row in rows], more, is_cancel_requested)
