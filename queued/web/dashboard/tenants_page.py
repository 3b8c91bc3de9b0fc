"""The page of tenants."""

from __future__ import annotations

from fastapi import APIRouter, Request, Response

from queued.model.options import as_text
from queued.store.queue import pauses
from queued.store.reports import limits
from queued.store.reports.tenants import TenantStatus
from queued.web.dashboard.paging import page_of
from queued.web.dashboard.rendering import render
from queued.web.dashboard.sign_in import SignedIn
from queued.web.services import Shared

router = APIRouter()


@router.get("/tenants")
async def list_tenants(
    request: Request, _: SignedIn, services: Shared, name: str = "", page: int = 1
) -> Response:
    """The backlogs may be seconds old, but pauses and limits are read for each request."""
    as_text({"tenant": name or None})
    reading = await services.tenants.latest()
    paused = pauses.names(await services.perform(pauses.pauses()), pauses.Kind.TENANT)
    found = {each.tenant or "": each for each in reading.value.tenants}
    for tenant in sorted(paused - found.keys()):
        found[tenant] = TenantStatus(tenant, 0, 0, 0, 0, None, paused=True)
    wanted = name.strip().casefold()
    shown = page_of([each for key, each in found.items() if wanted in key.casefold()], page)
    return render(
        request,
        "tenants.html",
        name=name,
        is_listed=name.strip() in found,
        tenants=shown,
        total=len(found.keys() - {""}),
        paused=paused,
        age_s=reading.age_s,
        limits=await services.perform(limits.tenant_limits()),
        usage=await services.perform(limits.tenant_use([each.tenant or "" for each in shown.rows])),
    )
