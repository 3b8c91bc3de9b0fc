"""The forms that change something."""

from __future__ import annotations

from collections.abc import Mapping

from fastapi import APIRouter, Response

from queued.errors import InvalidValue
from queued.logs import log
from queued.store.queue import pauses
from queued.web.dashboard.sign_in import OwnForm, SignedIn, go_to
from queued.web.services import Shared

router = APIRouter()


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
    may_be_both = kind in (None, pauses.Kind.HANDLER, pauses.Kind.QUEUE)
    both = may_be_both and await services.perform(pauses.is_unambiguous(name))
    if await services.perform(pauses.resume(name, None if both else kind)):
        log.info("web.resumed", by=operator.name, name=form["name"], kind=kind)
    return go_to(form.get("next"))


def _kind(form: Mapping[str, str]) -> pauses.Kind | None:
    if "kind" not in form:
        return None
    if form["kind"] not in list(pauses.Kind):
        raise InvalidValue(f"kind must be one of: {', '.join(pauses.Kind)}.", "kind")
    return pauses.Kind(form["kind"])
