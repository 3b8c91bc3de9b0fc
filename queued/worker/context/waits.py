"""The steps whose result arrives later: sleeps, signals and children.

Each stores its step, and suspends the job unless the result is there. A later attempt finds it.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from queued.errors import InvalidValue, JobFailed, WaitTimeout
from queued.integrations.inheritance import inherit
from queued.model.results import value_of
from queued.protocol.steps import Child, NewChildren, Step
from queued.worker.context.steps import StepCall

if TYPE_CHECKING:
    from queued.model.new_job import NewJob

MAX_CHILDREN = 100_000


def sleep(call: StepCall, duration: timedelta) -> None:
    with call:
        step = call.stored or call.store("null", duration.total_seconds())
        if (step.sleep_s or 0) > 0 and not call.steps.store.skips_sleeps:
            raise call.suspension()


def signal(call: StepCall, timeout: timedelta | None) -> Any:
    with call:
        step = call.stored
        if step is None or not (step.result or step.error):
            step = call.store(None, None if timeout is None else timeout.total_seconds())
        if step.error:
            raise WaitTimeout(f"The signal {call.name!r} did not come in time.")
        if step.result is None:
            raise call.suspension()
        return value_of(step.result)


def checked_children(new_jobs: Iterable[NewJob[Any]]) -> list[NewJob[Any]]:
    """The jobs as a list. It stops reading an iterator at the limit."""
    from queued.model.new_job import each_new_job  # Most workers start sooner without it.

    jobs: list[NewJob[Any]] = []
    for job in each_new_job(new_jobs, "new_jobs"):
        if len(jobs) == MAX_CHILDREN:
            raise InvalidValue(
                f"One gather takes at most {MAX_CHILDREN:,} jobs. Make several.", "new_jobs"
            )
        jobs.append(job)
    return jobs


def children(
    call: StepCall, jobs: list[NewJob[Any]], inherited: Mapping[str, Any], returns_errors: bool
) -> list[Any]:
    """The children's results in order, with a JobFailed for each that did not complete."""
    with call:
        if not jobs:
            return []
        if call.stored is None:
            _start(call, jobs, inherited)
        found = _finished(call, len(jobs))
        failed = {n: child.id for n, child in enumerate(found) if child.state != "completed"}
        if failed and call.stored and call.stored.result is None:
            call.steps.note_failure(call.stored._replace(result=json.dumps(failed)))
        errors = _errors(call, jobs, failed if returns_errors else dict([*failed.items()][:1]))
        if errors and not returns_errors:
            raise next(iter(errors.values()))
        return [
            errors[n] if n in errors else _decoded(call, job, child)
            for n, (job, child) in enumerate(zip(jobs, found))
        ]


def _start(call: StepCall, jobs: list[NewJob[Any]], inherited: Mapping[str, Any]) -> None:
    from queued.model.new_job import grouped
    from queued.model.options import as_text

    steps = call.steps
    groups = grouped(jobs, lambda options: as_text(inherit(options, inherited)), "new_jobs")
    new = [NewChildren(*group) for group in groups]
    to_store = call.to_store(None)
    while not steps.store.start_children(
        steps.batch, steps.job_id, to_store, new, steps.is_cleaning_up
    ):
        steps.heed_cancel(is_requested=True)
    call.mark_stored(to_store[-1])
    if steps.store.is_durable:  # They have only just been stored, so this need not look at them.
        raise call.suspension()


def _finished(call: StepCall, expected: int) -> list[Child]:
    """The children as the history has them. It suspends the job unless all are final."""
    steps, step = call.steps, call.stored or Step(0, call.name)
    if step.children:
        found, is_cancel_requested = list(map(Child._make, step.children)), False
    else:
        found, is_cancel_requested = steps.store.children(steps.job_id, call.name)
    if step.result is None:
        if any(child.state != "completed" for child in found):
            steps.heed_cancel(is_cancel_requested)  # That has cancelled the children too.
    else:  # The handler has gone on after these failed, whatever has become of them since.
        for place, job_id in json.loads(step.result).items():
            found[int(place)] = Child(job_id, "failed")
    if not all(child.state for child in found):
        raise call.suspension()
    if len(found) != expected:
        raise InvalidValue(
            f"{call.name!r} had {len(found):,} children in an earlier attempt, and now has "
            f"{expected:,}. Make the list in a step, so that each attempt has the same.",
            "new_jobs",
        )
    return found


def _errors(
    call: StepCall, jobs: Sequence[NewJob[Any]], failed: Mapping[int, int]
) -> dict[int, JobFailed]:
    if not failed:
        return {}
    from queued.model.job import Job

    kept = {job["id"]: job for job in call.steps.store.jobs(list(failed.values()))}
    return {
        place: JobFailed(
            Job.from_dict(kept[job_id]) if job_id in kept else Job.deleted(job_id, jobs[place].name)
        )
        for place, job_id in failed.items()
    }


def _decoded(call: StepCall, job: NewJob[Any], child: Child) -> Any:
    try:
        return job.decode(child.result)
    except InvalidValue as error:
        raise InvalidValue(
            f"The result of job {child.id}, a child of the step {call.name!r}, does not fit the "
            f"return type of {job.name}: {error}"
        ) from None
