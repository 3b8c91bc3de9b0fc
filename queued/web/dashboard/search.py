"""The search box, which takes an id, a name of any kind, or part of an error."""

from __future__ import annotations

import re
from dataclasses import dataclass

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from queued.errors import InvalidValue
from queued.model.values import checked_text
from queued.store.queue.jobs import state_of
from queued.store.reports import failures, framework_tasks, names
from queued.web.dashboard.paging import PAGE_SIZE
from queued.web.dashboard.rendering import link, render
from queued.web.dashboard.scope import LABELS
from queued.web.dashboard.sign_in import SignedIn, go_to
from queued.web.services import Services, Shared

router = APIRouter()
_MAX_OF_A_KIND = 5
_MAX_NAME_LENGTH = 200
# Each kind of name: its label, its own page, and the parameter that gives that page the name.
_KINDS = {
    "name": ("Handler", "/", "handler"),
    "queue": ("Queue", "/daemons", "queue"),
    "limit": ("Limit", "/limits", "name"),
    "schedule": ("Schedule", "/schedules", "name"),
    "tenant": ("Tenant", "/tenants", "name"),
    "owner": ("Owner", "/jobs", "owner"),
    "group": ("Group", "/groups/progress", "group"),
    "key": ("Key", "/jobs", "key"),
}


@dataclass(frozen=True)
class Match:
    """Something that the text may mean, and the page that shows it."""

    kind: str
    value: str
    href: str


@router.get("/search")
async def search(
    request: Request, _: SignedIn, services: Shared, q: str = "", kind: str = "", after: str = ""
) -> Response:
    """Opens the only thing that the text means, or else lists the matches."""
    text = _checked(q)
    if not text:
        return go_to("/jobs")
    if kind:
        return await _list_one_kind(request, services, text, kind, after)
    jobs, named = await _jobs(services, text), await _meant(services, text)
    if any(match.kind == "Celery task" for match in jobs):  # Its id is also the key of its group.
        named = [match for match in named if match.kind != "Group"]
    if len(exact := jobs + named) == 1:
        return go_to(exact[0].href)
    starting, more = await _names(services, text)
    matches = list(dict.fromkeys(exact + starting))
    if await services.perform(failures.any_error_has(text)):
        matches.append(Match(LABELS["error"], text, link("/jobs", error=text)))
        if len(matches) == 1:
            return go_to(matches[0].href)
    return render(request, "search.html", query=text, matches=matches, more=more, pages=None)


@router.get("/suggestions")
async def suggestions(_: SignedIn, services: Shared, q: str = "") -> Response:
    text = _checked(q)
    starting, more = await _names(services, text) if text else ([], [])
    if more:
        starting = [*await _meant(services, text), *starting, Match("More names match", text, "")]
    return JSONResponse(
        [{"kind": match.kind, "value": match.value} for match in dict.fromkeys(starting)]
    )


async def _list_one_kind(
    request: Request, services: Services, text: str, kind: str, after: str
) -> Response:
    if kind not in _KINDS:
        raise InvalidValue(f"kind must be one of: {', '.join(_KINDS)}.", "kind")
    checked_text(text, "The search", _MAX_NAME_LENGTH)
    after = after and checked_text(after, "after")
    found = await services.perform(names.starting_with(kind, text, PAGE_SIZE + 1, after))
    first = link("/search", q=text, kind=kind)
    following = found[PAGE_SIZE:] and link("/search", q=text, kind=kind, after=found[-2])
    matches = [_match(kind, name) for name in found[:PAGE_SIZE]]
    pages = (after and first, following)
    return render(request, "search.html", query=text, matches=matches, more=[], pages=pages)


def _checked(typed: str) -> str:
    return typed.strip() and checked_text(typed.strip(), "The search", 2000)


async def _jobs(services: Services, text: str) -> list[Match]:
    digits = re.fullmatch(r"#?\s*([0-9]{1,18})", text)
    if digits is None:
        return await _celery_task(services, text)
    job_id = int(digits[1])
    state = await services.perform(state_of(job_id, None))
    return [] if state is None else [Match("Job", f"#{job_id}", f"/jobs/{job_id}")]


async def _celery_task(services: Services, text: str) -> list[Match]:
    job_id = await services.perform(framework_tasks.celery_job(text))
    return [] if job_id is None else [Match("Celery task", text, f"/jobs/{job_id}")]


async def _meant(services: Services, text: str) -> list[Match]:
    """The names that the text means. An exact one of any kind wins over those in another case."""
    if len(text) > _MAX_NAME_LENGTH:
        return []
    found = [
        _match(kind, name)
        for kind in _KINDS
        for name in await services.perform(names.spellings(kind, text))
    ]
    best = names.meant(text, [match.value for match in found])
    return [match for match in found if match.value in best]


async def _names(services: Services, text: str) -> tuple[list[Match], list[Match]]:
    """The first matches of each kind, and a link to the whole list of each kind that has more."""
    if len(text) > _MAX_NAME_LENGTH:
        return [], []
    matches, more = [], []
    for kind, (label, *_) in _KINDS.items():
        found = await services.perform(names.starting_with(kind, text, _MAX_OF_A_KIND + 1))
        matches += [_match(kind, name) for name in found[:_MAX_OF_A_KIND]]
        if len(found) > _MAX_OF_A_KIND:
            more.append(Match(label, text, link("/search", q=text, kind=kind)))
    return matches, more


def _match(kind: str, name: str) -> Match:
    return Match(_KINDS[kind][0], name, page_of_name(kind, name))


def page_of_name(kind: str, name: str, owner: str | None = None) -> str:
    """The address of a name's own page. A handler's kind is "name", as in the filters."""
    _, path, parameter = _KINDS[kind]
    return link(path, **{parameter: name, **({"owner": owner} if owner else {})})
