"""The pages of one job."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response

from queued.client import calls
from queued.model.job import Job, State
from queued.model.values import checked_text
from queued.store.driver.statement import Operation
from queued.store.reports import framework_tasks, output, relatives, steps, waiting
from queued.web.dashboard.paging import PAGE_SIZE
from queued.web.dashboard.rendering import link, render
from queued.web.dashboard.sign_in import SignedIn
from queued.web.dashboard.timeline import timeline_of
from queued.web.services import Shared

router = APIRouter()
MAX_RELATIVES = 20
MAX_STEPS = 50
OUTPUT_LINES = 100
_RESULT_LENGTH = 400


@router.get("/jobs/{job_id}")
async def job(
    request: Request,
    job_id: int,
    _: SignedIn,
    services: Shared,
    overlap: bool = False,
    before: Annotated[int | None, Query(ge=0, le=2**31 - 1)] = None,
) -> Response:
    """`overlap` says that "Run now" led here because this job of the schedule had not ended.

    `before` is a step's number, for the timeline's earlier pages.
    """
    found = await services.client.get(job_id)
    waits = await services.perform(waiting.waits_for(job_id))
    listed = await services.perform(steps.read(job_id, MAX_STEPS, before, _RESULT_LENGTH))
    return render(
        request,
        "job.html",
        job=found,
        task=framework_tasks.task_of(found),
        overlap=overlap,
        waits=waits,
        reasons={wait.reason for wait in waits},
        due_at=None if waiting.awaits_event(waits) else found.run_at,
        output=await services.perform(output.tail(job_id, OUTPUT_LINES)),
        steps=listed,
        before=before,
        timeline=timeline_of(found, listed, is_last_page=before is None),
        early_signals=await services.perform(steps.early_signals(job_id)),
        cancellation=await services.perform(relatives.cancellation(job_id)),
        max_counted=relatives.MAX_COUNTED,
        max_children=steps.MAX_CHILDREN_NAMED,
        max_relatives=MAX_RELATIVES,
        **await services.perform(_related(found, listed)),
    )


def _related(job: Job, listed: steps.StepList) -> Operation[dict[str, Any]]:
    """The other jobs that the page names. `known` describes those of them that are still kept."""
    parents = yield from relatives.family(job.after or [], MAX_RELATIVES)
    dependant_ids = yield from relatives.dependant_ids(job.id)
    dependants = yield from relatives.family(dependant_ids, MAX_RELATIVES)
    ancestors = (yield from relatives.ancestors(job.id)) if job.parent_id else []
    can_be_killed = job.state is State.CANCEL_REQUESTED
    neighbours = (yield from relatives.neighbour_ids(job.id)) if can_be_killed else []
    ids = [*parents.first(MAX_RELATIVES), *dependants.first(MAX_RELATIVES), *ancestors]
    ids += neighbours[:MAX_RELATIVES]
    for step in listed.steps:
        ids += step.children.first(steps.MAX_CHILDREN_NAMED) if step.children else ()
    known = yield from relatives.describe(ids)
    callers = [known[each] for each in ancestors if each in known]
    states = {job.id: job.state} | {each.id: each.state for each in callers}
    unfinished = [each for each, state in states.items() if not state.final]
    has_tree = unfinished and (ancestors or listed.total)
    return {
        "families": [("Parents", parents), ("Dependants", dependants)],
        "callers": callers,
        "neighbours": neighbours,
        "tree": (yield from relatives.tree(unfinished[-1])) if has_tree else None,
        "known": known,
    }


@router.get("/jobs/{job_id}/related")
async def related_jobs(
    request: Request,
    job_id: int,
    _: SignedIn,
    services: Shared,
    kind: Literal["children", "parents", "dependants"],
    state: State,
    step: str | None = None,
    after: Annotated[int, Query(ge=0, le=2**62)] = 0,
) -> Response:
    """Lists the jobs behind one of the counts on a job's page."""
    found = await services.client.get(job_id)
    if kind == "children":
        name = checked_text(step or "", "step")
        by_step = await services.perform(relatives.children(job_id, [name], PAGE_SIZE, after))
        family = by_step[name]
    else:
        is_parents = kind == "parents"
        given = (
            found.after if is_parents else await services.perform(relatives.dependant_ids(job_id))
        )
        family = await services.perform(relatives.family(given or [], PAGE_SIZE, after))
    ids = family.first(PAGE_SIZE, [state])
    first = link(request.url.path, kind=kind, step=step, state=state)
    return render(
        request,
        "related.html",
        job=found,
        heading=f"{state.capitalize()} {kind} of job #{job_id}",
        step=step,
        ids=ids,
        known=await services.perform(relatives.describe(ids)),
        first=after and first,
        next=family.counts.get(state, 0) > len(ids) and f"{first}&after={ids[-1]}",
    )


@router.get("/jobs/{job_id}/output")
async def job_output(
    request: Request, job_id: int, _: SignedIn, services: Shared, after: str | None = None
) -> Response:
    """Without `after`, it shows the end of the output, and follows it."""
    cursor = after or await services.perform(output.latest_cursor(calls.checked_id(job_id)))
    page = await services.perform(calls.output(job_id, cursor))
    is_at_start = cursor == output.START
    return render(
        request, "output.html", job_id=job_id, page=page, follows=not after, is_at_start=is_at_start
    )
