"""The pages that only read."""

from __future__ import annotations

from collections.abc import Mapping

from fastapi import APIRouter, Request, Response

from queued.client import calls
from queued.errors import InvalidValue
from queued.job import State
from queued.store.queue.jobs import Selection
from queued.store.reports import job_summaries
from queued.web.dashboard.rendering import render
from queued.web.dashboard.sign_in import SignedIn
from queued.web.services import FAILURE_GROUPS, Shared
from queued.web.shapes import Filters

router = APIRouter()


@router.get("/failures")
async def failures(request: Request, _: SignedIn, services: Shared) -> Response:
    reading = await services.failures.latest()
    return render(
        request, "failures.html", groups=reading.value, age_s=reading.age_s, limit=FAILURE_GROUPS
    )


def selected(fields: Mapping[str, str]) -> Selection:
    """The filters of a form, which sends its empty fields too."""
    filters = Filters.model_validate({key: value for key, value in fields.items() if value})
    return calls.select(**filters.model_dump(exclude={"limit"}))


@router.get("/jobs")
async def jobs(request: Request, _: SignedIn, services: Shared) -> Response:
    filters, page_size = dict(request.query_params), 50
    try:
        found = await services.perform(job_summaries.summaries(selected(filters), page_size + 1))
        problem = None
    except InvalidValue as error:  # shown beside the form, which keeps what was typed
        found, problem = [], str(error)
    return render(
        request,
        "jobs.html",
        422 if problem else 200,
        jobs=found[:page_size],
        has_more=len(found) > page_size,
        is_first=not filters.pop("before", None),
        filters={
            key: filters.get(key, "")
            for key in ("state", "name", "owner", "tenant", "group", "since", "error")
        },
        problem=problem,
        states=list(State),
    )
