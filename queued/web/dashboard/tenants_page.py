"""The page of tenants."""

from __future__ import annotations

from fastapi import APIRouter, Request, Response

from queued.model.options import as_text
from queued.store.queue import pauses
from queued.store.reports import limits, names
from queued.store.reports.tenants import TenantStatus
from queued.web.dashboard.paging import PAGE_SIZE, page_of
from queued.web.dashboard.rendering import render
from queued.web.dashboard.sign_in import SignedIn
from queued.web.services import Shared

router = APIRouter()


@router.get("/tenants")
async def list_tenants(
    request: Request, _: SignedIn, services: Shared, name: str = "", page: int = 1
) -> Response:
    """With a name that means a tenant, it is that tenant's own page.

    The backlogs may be seconds old, but pauses and limits are read for each request.
    """
    as_text({"tenant": name or None})
    reading = await services.tenants.latest()
    paused = {
        each.name: each
        for each in await services.perform(pauses.pauses())
        if each.kind is pauses.Kind.TENANT
    }
    found = {each.tenant or "": each for each in reading.value.tenants}
    total = len((found.keys() | paused.keys()) - {""})
    meant, stored = [], []
    if name.strip():
        meant = await services.perform(names.spellings("tenant", name))
        stored = await services.perform(names.starting_with("tenant", name, PAGE_SIZE))
    for tenant in sorted({*paused, *meant} - found.keys()):
        found[tenant] = TenantStatus(tenant, 0, 0, 0, 0, None, tenant in paused)
    listed = names.chosen(name, found)
    shown = page_of([each for key, each in found.items() if key in listed], page)
    return render(
        request,
        "tenants.html",
        name=name,
        meant=meant,
        has_others=len(stored) == PAGE_SIZE or not listed.issuperset(stored),
        tenants=shown,
        total=total,
        paused=paused,
        age_s=reading.age_s,
        limits=await services.perform(limits.tenant_limits()),
        usage=await services.perform(limits.tenant_use([each.tenant or "" for each in shown.rows])),
    )
