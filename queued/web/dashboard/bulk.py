"""Retries or cancels many jobs. One address shows the count first, and the report afterwards."""

from __future__ import annotations

from dataclasses import replace

from fastapi import APIRouter, HTTPException, Request, Response

from queued.errors import InvalidValue
from queued.logs import log
from queued.model.job import State
from queued.store.queue import bulk_actions
from queued.store.queue.bulk_actions import BulkAction
from queued.store.queue.retries import retry_dependants
from queued.web.dashboard.filters import given, selected
from queued.web.dashboard.rendering import render
from queued.web.dashboard.scope import LABELS, Scope
from queued.web.dashboard.sign_in import OwnForm, SignedIn, go_to
from queued.web.services import Services, Shared

router = APIRouter()


@router.get("/retry")
async def count_for_retry(request: Request, _: SignedIn, services: Shared) -> Response:
    filters = given(request)
    selection = selected(filters)
    state = selection.state or State.FAILED
    if state not in (State.FAILED, State.CANCELLED):
        raise InvalidValue(f"A {state} job cannot be retried, only a failed or cancelled one.")
    selection = replace(selection, state=state, retried=False)
    key = await services.perform(bulk_actions.prepare("retry", selection, filters))
    return go_to(f"/bulk/{key}")


@router.get("/cancel")
async def count_for_cancel(request: Request, _: SignedIn, services: Shared) -> Response:
    filters = given(request)
    selection = replace(selected(filters), final=False)
    if not filters.keys() & LABELS.keys():
        raise InvalidValue("Filter the jobs first, for example by their state or handler.")
    if selection.state and selection.state.final:
        raise InvalidValue(f"A {selection.state} job has finished, so it cannot be cancelled.")
    key = await services.perform(bulk_actions.prepare("cancel", selection, filters))
    return go_to(f"/bulk/{key}")


@router.get("/bulk/{key}")
async def show(request: Request, key: str, _: SignedIn, services: Shared) -> Response:
    action = await _action(services, key)
    states = await services.perform(bulk_actions.followed_states(key))
    return render(
        request,
        "bulk.html",
        action=action,
        scope=Scope.among(action.filters),
        labels=LABELS,
        states=states,
        is_settled=all(State(state).final for state in states),
    )


@router.post("/retry")
@router.post("/cancel")
async def confirm(form: OwnForm, operator: SignedIn, services: Shared) -> Response:
    action = await _action(services, form.get("key", ""))
    batches = []
    try:
        while (
            changed := await services.perform(bulk_actions.advance(action.key, operator.name))
        ) is not None:
            batches.append(changed)
    finally:
        if batches and action.verb == "retry":
            log.info("web.retried", by=operator.name, count=sum(batches))
        elif batches:
            log.info("web.cancelled", by=operator.name, count=sum(batches))
    if action.verb == "retry":
        await services.perform(retry_dependants())
        await services.failures(None).renewed()
    return go_to(f"/bulk/{action.key}")


async def _action(services: Services, key: str) -> BulkAction:
    action = await services.perform(bulk_actions.get(key)) if key.isalnum() else None
    if action is None:
        raise HTTPException(404, "That count has expired. Open the list, and count its jobs again.")
    return action
