"""The forms on the page of one job."""

from __future__ import annotations

import json

from fastapi import APIRouter, Request, Response

from queued.client import calls
from queued.client.json_text import encoded
from queued.errors import InvalidValue, WrongState
from queued.logs import log
from queued.store.reports import steps
from queued.web.api import stopped
from queued.web.dashboard.rendering import render
from queued.web.dashboard.sign_in import OwnForm, SignedIn, go_to
from queued.web.problems import problem_of
from queued.web.services import Shared

router = APIRouter()


@router.post("/jobs/{job_id}/cancel")
async def cancel(job_id: int, form: OwnForm, operator: SignedIn, services: Shared) -> Response:
    stopped(await services.client.cancel(job_id, operator.name, force="force" in form))
    return go_to(f"/jobs/{job_id}")


@router.post("/jobs/{job_id}/retry")
async def retry(job_id: int, _: OwnForm, operator: SignedIn, services: Shared) -> Response:
    new_id = await services.client.retry(job_id)
    log.info("web.retried", by=operator.name, count=1, job_id=job_id)
    return go_to(f"/jobs/{new_id}")


@router.post("/jobs/{job_id}/start")
async def start(job_id: int, form: OwnForm, operator: SignedIn, services: Shared) -> Response:
    """`sleep` names the sleep that the page showed, so that an old page cannot end a later one."""
    awaited = (await services.perform(steps.read(calls.checked_id(job_id), 0))).awaited
    if awaited is not None and awaited != form.get("sleep"):
        raise WrongState(f'Job {job_id} now waits at the step "{awaited}", so nothing was done.')
    await services.client.reschedule(job_id, delay="0s")
    log.info("web.started", by=operator.name, job_id=job_id)
    return go_to(f"/jobs/{job_id}")


@router.get("/jobs/{job_id}/signal")
async def signal_page(request: Request, job_id: int, _: SignedIn, services: Shared) -> Response:
    await services.client.get(job_id)
    return render(request, "signal.html", job_id=job_id, typed={}, problem=None)


@router.post("/jobs/{job_id}/signal")
async def signal(
    request: Request, job_id: int, form: OwnForm, operator: SignedIn, services: Shared
) -> Response:
    """A signal that is refused leads to the form again, with what was typed."""
    name = form.get("name", "")
    try:
        data = json.loads(encoded(form.get("data", "").strip() or "null", "data"))
        if not await services.client.signal(job_id, name, data):
            raise WrongState(f'Job {job_id} already has the signal "{name}". The first counts.')
    except (InvalidValue, WrongState) as error:
        problem = problem_of(error)
        return render(
            request, "signal.html", problem.status, job_id=job_id, typed=form, problem=problem.error
        )
    log.info("web.signalled", by=operator.name, job_id=job_id, name=name)
    return go_to(f"/jobs/{job_id}")
