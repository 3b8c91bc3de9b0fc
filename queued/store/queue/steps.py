"""Stores the steps of running jobs, and reads them for a later attempt."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.json import encode

from queued.errors import WrongState
from queued.protocol.steps import Step
from queued.store.driver.statement import Operation, call


class NewStep(NamedTuple):
    job_id: int
    claim: int
    step: Step


def store(steps: Sequence[NewStep]) -> Operation[list[bool]]:
    """Returns for each step whether it is stored. It is not if its claim has lost the job."""
    given = [{"job_id": job_id, "claim": claim, **step._asdict()} for job_id, claim, step in steps]
    rows = yield from call(
        "select job_id, claim from queued.store_steps(%(steps)s::json)",
        steps=encode(given).decode(),
    )
    held = set(map(tuple, rows))
    return [(each.job_id, each.claim) in held for each in steps]


def job_lost(job_id: int) -> WrongState:
    return WrongState(f"This run no longer holds job {job_id}, so it cannot use steps.")


def load(job_id: int) -> Operation[list[Step]]:
    rows = yield from call(
        "select number, name, result, date_part('epoch', wake_at - statement_timestamp())"
        " from queued.step where job_id = %(id)s::bigint order by number",
        id=job_id,
    )
    return [Step(*row) for row in rows]
