"""The forms that pause and resume."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import timedelta

from fastapi import APIRouter, Request, Response

from queued.errors import InvalidValue
from queued.logs import log
from queued.model.values import checked_delay, checked_text
from queued.store.queue import pauses
from queued.store.reports import names
from queued.web.dashboard.rendering import render
from queued.web.dashboard.sign_in import OwnForm, SignedIn, go_to, own_path
from queued.web.services import Services, Shared

router = APIRouter()


@router.get("/pause")
async def ask_for_duration(request: Request, _: SignedIn, services: Shared) -> Response:
    fields = request.query_params
    return _dialog(request, 200, fields, others=await _other_spellings(services, fields))


@router.post("/pause")
async def pause(request: Request, form: OwnForm, operator: SignedIn, services: Shared) -> Response:
    name, kind, owner = form.get("name", ""), _kind(form), form.get("owner")
    if others := await _other_spellings(services, form):
        return _dialog(request, 422, form, others=others)
    try:
        duration = _duration(form)
    except InvalidValue as error:
        return _dialog(request, 422, form, problem=str(error))
    if await services.perform(pauses.pause(name, kind, owner=owner, duration=duration)):
        log.info("web.paused", by=operator.name, name=name, kind=kind, owner=owner)
    return go_to(form.get("next"))


@router.post("/resume")
async def resume(form: OwnForm, operator: SignedIn, services: Shared) -> Response:
    name, kind, owner = form.get("name", ""), _kind(form), form.get("owner")
    # `queued pause NAME` pauses both kinds. The kind that does not exist must not stay paused.
    is_of_both = any(
        (each.name, each.kind) == (name, None) and each.overlaps(kind)
        for each in await services.perform(pauses.pauses())
    )
    if is_of_both and await services.perform(pauses.is_unambiguous(name)):
        kind = None
    if await services.perform(pauses.resume(name, kind, owner=owner)):
        log.info("web.resumed", by=operator.name, name=name, kind=kind, owner=owner)
    return go_to(form.get("next"))


async def _other_spellings(services: Services, fields: Mapping[str, str]) -> list[str]:
    """The tenants that a name in the wrong case stands for. Other kinds refuse an unknown name."""
    if _kind(fields) is not pauses.Kind.TENANT:
        return []
    name = checked_text(fields.get("name", ""), "tenant")
    return await services.perform(names.other_spellings("tenant", name))


def _duration(form: Mapping[str, str]) -> timedelta | None:
    if "duration" not in form:
        return None
    if duration := checked_delay(form["duration"], "Duration"):
        return duration
    raise InvalidValue("The duration must be longer than zero.", "duration")


def _dialog(
    request: Request,
    status: int,
    fields: Mapping[str, str],
    others: Sequence[str] = (),
    problem: str | None = None,
) -> Response:
    name, kind = checked_text(fields.get("name", ""), "name"), _kind(fields)
    return render(
        request,
        "pause.html",
        status,
        subject=pauses.subject(name, kind, fields.get("owner")),
        name=name,
        kind=kind,
        owner=fields.get("owner"),
        duration=fields.get("duration", ""),
        back=own_path(fields.get("next")),
        others=others,
        problem=problem,
    )


def _kind(form: Mapping[str, str]) -> pauses.Kind | None:
    if "kind" not in form:
        return None
    if form["kind"] not in list(pauses.Kind):
        raise InvalidValue(f"kind must be one of: {', '.join(pauses.Kind)}.", "kind")
    return pauses.Kind(form["kind"])
