"""The page of daemons, queues and pauses."""

from __future__ import annotations

from collections import Counter, defaultdict

from fastapi import APIRouter, Request, Response

from queued.model.values import checked_text
from queued.store.queue import pauses
from queued.store.reports import daemons, names
from queued.web.dashboard.paging import page_of
from queued.web.dashboard.pause_rows import pause_rows
from queued.web.dashboard.rendering import render
from queued.web.dashboard.sign_in import SignedIn
from queued.web.services import Shared

router = APIRouter()


@router.get("/daemons")
async def list_daemons(
    request: Request, _: SignedIn, services: Shared, queue: str = "", page: int = 1
) -> Response:
    """With `queue`, it is that queue's own page."""
    known = await services.perform(daemons.daemons())
    paused = await services.perform(pauses.pauses())
    paused_queues = pauses.names(paused, pauses.Kind.QUEUE)
    queues = {name for daemon in known for name in daemon.queues}
    if queue:
        queues = names.chosen(checked_text(queue, "queue"), queues | paused_queues)
        known = [daemon for daemon in known if queues & daemon.queues.keys()]
        paused = [each for each in paused if each.holds(pauses.Kind.QUEUE) and each.name in queues]
    slots: Counter[str] = Counter()
    handlers: defaultdict[str, set[str]] = defaultdict(set)
    for daemon in (each for each in known if each.alive):
        slots.update({name: count for name, count in daemon.queues.items() if name in queues})
        for handler, name in daemon.handlers.items():
            handlers[name].add(handler)
    counted = (await services.status.latest()).value.handlers if paused else []
    return render(
        request,
        "daemons.html",
        queue=queue,
        daemons=known,
        slots=slots,
        handlers=handlers,
        paused=paused_queues,
        pauses=page_of(await pause_rows(services, paused, counted), page),
    )
