"""The list of groups, and one group's progress."""

from __future__ import annotations

import asyncio
from contextlib import suppress

from fastapi import APIRouter, HTTPException, Request, Response

from queued.model.job import State
from queued.model.values import checked_text
from queued.store.reports import groups
from queued.web.dashboard.filters import given, read_form, selected
from queued.web.dashboard.paging import PAGE_SIZE
from queued.web.dashboard.rendering import render
from queued.web.dashboard.scope import Scope
from queued.web.dashboard.sign_in import SignedIn
from queued.web.services import Services, Shared

router = APIRouter()
_COUNT_WAIT_S = 0.2


@router.get("/groups")
async def list_groups(
    request: Request, _: SignedIn, services: Shared, prefix: str = "", after: str = ""
) -> Response:
    prefix, after = (
        prefix and checked_text(prefix, "prefix"),
        after and checked_text(after, "after"),
    )
    found = await services.perform(groups.starting_with(prefix, after, PAGE_SIZE + 1))
    return render(
        request,
        "groups.html",
        prefix=prefix,
        groups=found[:PAGE_SIZE],
        counts=await _counts(services, [each.key for each in found[:PAGE_SIZE]]),
        is_first=not after,
        has_more=len(found) > PAGE_SIZE,
    )


async def _counts(services: Services, keys: list[str]) -> dict[str, dict[str, int]]:
    """A large group whose first count is still running is left out, until a later refresh."""
    counts = await services.perform(groups.counts_of_small(keys))

    async def add(key: str) -> None:
        with suppress(TimeoutError):
            reading = services.large_group_counts(key).latest()
            counts[key] = (await asyncio.wait_for(reading, _COUNT_WAIT_S / 2)).value

    await asyncio.gather(*(add(key) for key in keys if key not in counts))
    return counts


@router.get("/groups/progress")
async def group(request: Request, _: SignedIn, services: Shared) -> Response:
    """The key is in the query, because it may hold slashes and dots."""
    asked = given(request)
    scope = Scope(**{key: asked.get(key) for key in ("group", "owner", "own_group")})
    if (form := await read_form(services, scope)).selection:
        scope = Scope.among(form.fields)
    group = checked_text(scope.get("group", ""), "group")
    members = selected(scope)
    owner = members.owner
    try:
        reading = await asyncio.wait_for(
            services.group_counts(group, owner, members.has_own_group).latest(), _COUNT_WAIT_S
        )
    except TimeoutError:  # The count goes on, and the page's next refresh shows it.
        reading = None
    if reading and not any(reading.value.values()):
        whose = f' of the owner "{owner}"' if owner else ""
        raise HTTPException(404, f'No job{whose} is in the group "{group}".')
    counts = reading.value if reading else {}
    return render(
        request,
        "group.html",
        scope=scope,
        counts=counts,
        total=sum(counts.values()),
        finished=sum(count for state, count in counts.items() if State(state).final),
        age_s=reading.age_s if reading else 0,
    )
