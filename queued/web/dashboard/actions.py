"""The forms that change something."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from fastapi import APIRouter, Request, Response

from queued.errors import InvalidValue
from queued.job import State
from queued.logs import log
from queued.store.queue import bulk, pauses
from queued.web.api import stopped
from queued.web.dashboard.pages import selected
from queued.web.dashboard.rendering import render
from queued.web.dashboard.sign_in import OwnForm, SignedIn, go_to
from queued.web.services import Services, Shared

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


@router.post("/pause")
async def pause(form: OwnForm, operator: SignedIn, services: Shared) -> Response:
    kind = _kind(form)
    if await services.perform(pauses.pause(form.get("name", ""), kind)):
        log.info("web.paused", by=operator.name, name=form["name"], kind=kind)
    return go_to(form.get("next"))


@router.post("/resume")
async def resume(form: OwnForm, operator: SignedIn, services: Shared) -> Response:
    name, kind = form.get("name", ""), _kind(form)
    # `queued pause NAME` pauses both kinds. The kind that does not exist must not stay paused.
    both = kind is not pauses.Kind.TENANT and await services.perform(pauses.is_unambiguous(name))
    if await services.perform(pauses.resume(name, None if both else kind)):
        log.info("web.resumed", by=operator.name, name=form["name"], kind=kind)
    return go_to(form.get("next"))


def _kind(form: Mapping[str, str]) -> pauses.Kind | None:
    if "kind" not in form:
        return None
    if form["kind"] not in list(pauses.Kind):
        raise InvalidValue(f"kind must be one of: {', '.join(pauses.Kind)}.", "kind")
    return pauses.Kind(form["kind"])


@router.get("/retry")
async def ask_to_retry_all(request: Request, _: SignedIn, services: Shared) -> Response:
    filters = {key: value for key, value in request.query_params.items() if value}
    ids = await _unretried(services, filters)
    # With `before`, newer jobs that fail while the operator reads the count are left out.
    before = ids[-1] + 1 if ids else None
    return render(request, "retry.html", filters=filters, count=len(ids), before=before)


@router.post("/retry")
async def retry_all(
    request: Request, form: OwnForm, operator: SignedIn, services: Shared
) -> Response:
    ids = await _unretried(services, form)
    problems = []
    for start in range(0, len(ids), bulk.BATCH):
        batch = ids[start : start + bulk.BATCH]
        answers = await services.perform(bulk.retry(batch, None, [0] * len(batch)))
        problems += [answer.problem for answer in answers if answer.problem]
    count = len(ids) - len(problems)
    log.info("web.retried", by=operator.name, count=count)
    await services.failures.renewed()
    return render(request, "retried.html", count=count, problems=problems, name=form.get("name"))


async def _unretried(services: Services, filters: Mapping[str, str]) -> Sequence[int]:
    selection = replace(selected(filters), state=State.FAILED, retried=False)
    return await services.perform(bulk.matching(selection))
