"""The job list and the list of causes of failure."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from queued.errors import InvalidValue
from queued.job import State
from queued.store.reports import failures, job_summaries
from queued.web.dashboard.filters import LABELS, UnknownName, given, respelled, selected
from queued.web.dashboard.rendering import render
from queued.web.dashboard.sign_in import SignedIn
from queued.web.services import FAILURE_GROUPS, Shared

router = APIRouter()
PAGE_SIZE = 50


@router.get("/jobs")
async def jobs(request: Request, _: SignedIn, services: Shared) -> Response:
    filters, found, problem = given(request), [], None
    unknown: list[UnknownName] = []
    try:
        filters, unknown = await respelled(services, filters)
        if not unknown:
            found = await services.perform(
                job_summaries.summaries(selected(filters), PAGE_SIZE + 1)
            )
    except InvalidValue as error:  # shown beside the form, which keeps what was typed
        problem = str(error)
    return render(
        request,
        "jobs.html",
        422 if problem else 200,
        jobs=found[:PAGE_SIZE],
        has_more=len(found) > PAGE_SIZE,
        is_first="before" not in filters,
        filters={key: filters[key] for key in LABELS if key in filters},
        labels=LABELS,
        unknown=unknown,
        problem=problem,
        states=list(State),
    )


@router.get("/failures")
async def causes(
    request: Request,
    _: SignedIn,
    services: Shared,
    page: Annotated[int, Query(ge=1, le=1_000_000)] = 1,
) -> Response:
    filters = {key: value for key, value in given(request).items() if key != "page"}
    start, end = (page - 1) * PAGE_SIZE, page * PAGE_SIZE + 1
    found, problem, age_s = [], None, 0.0
    unknown: list[UnknownName] = []
    try:
        filters, unknown = await respelled(services, filters)
        if not filters and end <= FAILURE_GROUPS:
            reading = await services.failures.latest()
            found, age_s = reading.value[start:end], reading.age_s
        elif not unknown:
            selection = replace(selected(filters), retried=False)
            found = await services.perform(failures.by_error(selection, end - start, start))
    except InvalidValue as error:
        problem = str(error)
    return render(
        request,
        "failures.html",
        422 if problem else 200,
        groups=found[:PAGE_SIZE],
        has_more=len(found) > PAGE_SIZE,
        page=page,
        filters={key: filters[key] for key in LABELS if key in filters},
        labels=LABELS,
        unknown=unknown,
        problem=problem,
        age_s=age_s,
    )
