"""The forms on the page of one job."""

from __future__ import annotations

from fastapi import APIRouter, Response

from queued.logs import log
from queued.web.api import stopped
from queued.web.dashboard.sign_in import OwnForm, SignedIn, go_to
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
