"""The pages of one job."""

from __future__ import annotations

from fastapi import APIRouter, Request, Response

from queued.client import calls
from queued.store.reports import output, relatives, steps, waiting
from queued.web.dashboard.rendering import render
from queued.web.dashboard.sign_in import SignedIn
from queued.web.services import Shared

router = APIRouter()
MAX_RELATIVES = 20
MAX_STEPS = 50
OUTPUT_LINES = 100


@router.get("/jobs/{job_id}")
async def job(
    request: Request, job_id: int, _: SignedIn, services: Shared, overlap: bool = False
) -> Response:
    """`overlap` says that "Run now" led here because this job of the schedule had not ended."""
    found = await services.client.get(job_id)
    dependants = await services.perform(relatives.dependant_ids(job_id))
    parents = list(found.after or ())
    waits = await services.perform(waiting.waits_for(job_id))
    return render(
        request,
        "job.html",
        job=found,
        overlap=overlap,
        waits=waits,
        due_at=None if waiting.awaits_event(waits) else found.run_at,
        output=await services.perform(output.tail(job_id, OUTPUT_LINES)),
        steps=await services.perform(steps.read(job_id, MAX_STEPS)),
        cancellation=await services.perform(relatives.cancellation(job_id)),
        max_counted=relatives.MAX_COUNTED,
        relatives=[
            (title, len(ids), await services.perform(relatives.describe(ids[:MAX_RELATIVES])))
            for title, ids in (("Parents", parents), ("Dependants", dependants))
            if ids
        ],
    )


@router.get("/jobs/{job_id}/output")
async def job_output(
    request: Request, job_id: int, _: SignedIn, services: Shared, after: str = output.START
) -> Response:
    page = await services.perform(calls.output(job_id, after))
    return render(request, "output.html", job_id=job_id, page=page)
