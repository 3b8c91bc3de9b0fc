"""The page of limits, and the rows that the overview shows of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from fastapi import APIRouter, Request, Response

from queued.model.values import checked_text
from queued.store.queue import pauses
from queued.store.reports import limits, names
from queued.store.reports.limits import Limit, LimitUse
from queued.web.dashboard.paging import page_of
from queued.web.dashboard.pause_rows import pause_rows
from queued.web.dashboard.rendering import render
from queued.web.dashboard.sign_in import SignedIn
from queued.web.services import Services, Shared

router = APIRouter()


@dataclass
class LimitRow:
    """A shared limit, or a handler's own. A list has several entries if the configs differ."""

    name: str
    kind: pauses.Kind  # what its button pauses
    is_paused: bool
    handlers: set[str] = field(default_factory=set)
    totals: list[LimitUse] = field(default_factory=list)
    per_tenant: list[Limit] = field(default_factory=list)


async def limit_rows(
    services: Services, totals: Sequence[LimitUse], paused: Sequence[pauses.Paused]
) -> list[LimitRow]:
    """The shared limits come first."""
    rows: dict[tuple[bool, str], LimitRow] = {}
    held = {kind: pauses.names(paused, kind) for kind in (pauses.Kind.LIMIT, pauses.Kind.HANDLER)}

    def row_of(limit: Limit) -> LimitRow:
        kind = pauses.Kind.LIMIT if limit.is_shared else pauses.Kind.HANDLER
        new = LimitRow(limit.name, kind, limit.name in held[kind])
        row = rows.setdefault((not limit.is_shared, limit.name), new)
        row.handlers.update(limit.handlers)
        return row

    for used in totals:
        row_of(used.limit).totals.append(used)
    for limit in await services.perform(limits.tenant_limits()):
        row_of(limit).per_tenant.append(limit)
    return [rows[key] for key in sorted(rows)]


@router.get("/limits")
async def list_limits(
    request: Request, _: SignedIn, services: Shared, name: str = "", page: int = 1
) -> Response:
    name = name and checked_text(name, "name")
    reading = await services.status.latest()
    paused = await services.perform(pauses.pauses())
    rows = await limit_rows(services, reading.value.limits, paused)
    of_limits = [each for each in paused if each.kind is pauses.Kind.LIMIT]
    found = names.chosen(name, {row.name for row in rows} | {each.name for each in of_limits})
    of_limits = [each for each in of_limits if each.name in found]
    return render(
        request,
        "limits.html",
        name=name,
        limits=page_of([row for row in rows if row.name in found], page),
        pauses=await pause_rows(services, of_limits, reading.value.handlers),
        age_s=reading.age_s,
    )
