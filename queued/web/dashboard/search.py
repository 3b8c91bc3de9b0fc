"""The search box, which takes an id, a name of any kind, or part of an error."""

from __future__ import annotations

import re
from dataclasses import dataclass

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from queued.model.values import checked_text
from queued.store.queue.jobs import state_of
from queued.store.reports import failures, names
from queued.web.dashboard.rendering import link, render
from queued.web.dashboard.scope import LABELS
from queued.web.dashboard.sign_in import SignedIn, go_to
from queued.web.services import Services, Shared

router = APIRouter()
_MAX_OF_A_KIND = 5
_MAX_NAME_LENGTH = 200


@dataclass(frozen=True)
class Match:
    """Something that the text may mean, and the page that shows it."""

    kind: str
    value: str
    href: str


@router.get("/search")
async def search(request: Request, _: SignedIn, services: Shared, q: str = "") -> Response:
    """Opens the only exact match, or else lists the matches."""
    text = _checked(q)
    if not text:
        return go_to("/jobs")
    matches = await _jobs(services, text) + await _names(services, text)
    exact = [m for m in matches if m.kind == "Job" or m.value.strip().lower() == text.lower()]
    if len(exact) == 1:
        return go_to(exact[0].href)
    if await services.perform(failures.any_error_has(text)):
        matches.append(Match(LABELS["error"], text, link("/jobs", error=text)))
        if len(matches) == 1:
            return go_to(matches[0].href)
    return render(request, "search.html", query=text, matches=matches)


@router.get("/suggestions")
async def suggestions(_: SignedIn, services: Shared, q: str = "") -> Response:
    text = _checked(q)
    matches = await _names(services, text) if text else []
    return JSONResponse([{"kind": match.kind, "value": match.value} for match in matches])


def _checked(typed: str) -> str:
    return typed.strip() and checked_text(typed.strip(), "The search", 2000)


async def _jobs(services: Services, text: str) -> list[Match]:
    digits = re.fullmatch(r"#?\s*([0-9]{1,18})", text)
    if digits is None:
        return []
    job_id = int(digits[1])
    state = await services.perform(state_of(job_id, None))
    return [] if state is None else [Match("Job", f"#{job_id}", f"/jobs/{job_id}")]


async def _names(services: Services, text: str) -> list[Match]:
    if len(text) > _MAX_NAME_LENGTH:
        return []
    return [
        Match(LABELS[field], value, link("/jobs", **{field: value}))
        for field in names.COLUMNS
        for value in await services.perform(names.starting_with(field, text, _MAX_OF_A_KIND))
    ]
