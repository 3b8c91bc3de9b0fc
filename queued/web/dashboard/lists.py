"""The job list and the list of causes of failure."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from queued.model.job import State
from queued.store.reports import failures, job_summaries
from queued.web.dashboard.filters import FilterForm, given, read_form
from queued.web.dashboard.paging import PAGE_SIZE
from queued.web.dashboard.rendering import render
from queued.web.dashboard.scope import LABELS, Scope
from queued.web.dashboard.sign_in import SignedIn
from queued.web.services import FAILURE_GROUPS, Shared

router = APIRouter()


@router.get("/jobs")
async def jobs(request: Request, _: SignedIn, services: Shared) -> Response:
    form = await read_form(services, given(request))
    found = []
    if form.selection:
        found = await services.perform(job_summaries.summaries(form.selection, PAGE_SIZE + 1))
    return _render_list(
        request,
        "jobs.html",
        form,
        jobs=found[:PAGE_SIZE],
        has_more=len(found) > PAGE_SIZE,
        is_first="before" not in form.fields,
        states=list(State),
    )


@router.get("/failures")
async def causes(
    request: Request,
    _: SignedIn,
    services: Shared,
    page: Annotated[int, Query(ge=1, le=1_000_000)] = 1,
) -> Response:
    form = await read_form(services, {k: v for k, v in given(request).items() if k != "page"})
    start, end = (page - 1) * PAGE_SIZE, page * PAGE_SIZE + 1
    found, age_s = [], 0.0
    if form.selection and form.fields.keys() <= {"name"} and end <= FAILURE_GROUPS:
        reading = await services.failures(form.selection.name).latest()
        found, age_s = reading.value[start:end], reading.age_s
    elif form.selection:
        selection = replace(form.selection, retried=False)
        found = await services.perform(failures.by_error(selection, end - start, start))
    return _render_list(
        request,
        "failures.html",
        form,
        groups=found[:PAGE_SIZE],
        has_more=len(found) > PAGE_SIZE,
        page=page,
        age_s=age_s,
    )


def _render_list(request: Request, template: str, form: FilterForm, **values: object) -> Response:
    return render(
        request,
        template,
        422 if form.problem else 200,
        filters=Scope.among(form.fields),
        labels=LABELS,
        unknown=form.unknown,
        problem=form.problem,
        **values,
    )
