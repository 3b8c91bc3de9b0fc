"""The page of daemons, queues and pauses."""

from __future__ import annotations

from collections import Counter

from fastapi import APIRouter, Request, Response

from queued.store.queue import pauses
from queued.store.reports import daemons
from queued.web.dashboard.paging import page_of
from queued.web.dashboard.rendering import render
from queued.web.dashboard.sign_in import SignedIn
from queued.web.services import Shared

router = APIRouter()


@router.get("/daemons")
async def list_daemons(request: Request, _: SignedIn, services: Shared, page: int = 1) -> Response:
    known = await services.perform(daemons.daemons())
    slots: Counter[str] = Counter()
    for daemon in known:
        if daemon.alive:
            slots.update(daemon.queues)
    paused = await services.perform(pauses.pauses())
    return render(
        request,
        "daemons.html",
        daemons=known,
        slots=slots,
        paused=pauses.names(paused, pauses.Kind.QUEUE),
        pauses=page_of(paused, page),
    )
