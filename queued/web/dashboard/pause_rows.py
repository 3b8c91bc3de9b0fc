"""The pauses as pages list them: what each one holds back, and where its own page is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from queued.store.queue.pauses import Kind, Paused
from queued.store.reports.status import HandlerStatus
from queued.web.dashboard.search import page_of_name
from queued.web.services import Services

_MAX_OF_A_KIND = 3


@dataclass(frozen=True)
class PauseRow:
    pause: Paused
    due: int | None  # the due jobs that it holds back, where they are counted
    href: str | None


async def pause_rows(
    services: Services, paused: Sequence[Paused], handlers: Sequence[HandlerStatus]
) -> list[PauseRow]:
    """Those that hold the most jobs come first. The counts may be seconds old."""
    by_handler = Counter({each.name: each.backlog.due for each in handlers})
    by_tenant = Counter[str | None]()
    if any(each.kind is Kind.TENANT for each in paused):
        tenants = (await services.tenants.latest()).value.tenants
        by_tenant.update({each.tenant: each.due for each in tenants})

    def row(pause: Paused) -> PauseRow:
        due = None
        if pause.kind is Kind.TENANT:
            due = by_tenant[pause.name]
        elif pause.handlers:
            due = sum(by_handler[name] for name in pause.handlers)
        elif pause.holds(Kind.HANDLER) and pause.name in by_handler:
            due = by_handler[pause.name]
        if not pause.holds(Kind.HANDLER):
            return PauseRow(pause, due, page_of_name(str(pause.kind), pause.name, pause.owner))
        return PauseRow(pause, due, None if due is None else page_of_name("name", pause.name))

    return sorted(map(row, paused), key=lambda each: -(each.due or 0))


def some_of_each_kind(rows: Sequence[PauseRow]) -> list[PauseRow]:
    """A short list, in which many pauses of one kind do not hide those of another."""
    seen = Counter[Kind | None]()
    chosen = []
    for row in rows:
        seen[row.pause.kind] += 1
        if seen[row.pause.kind] <= _MAX_OF_A_KIND:
            chosen.append(row)
    return chosen
