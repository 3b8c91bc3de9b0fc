"""The daemons that the database knows of, as operators read them."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime

from queued.store.driver.statement import Operation, execute


@dataclass(frozen=True, slots=True)
class Daemon:
    id: int
    host: str
    pid: int
    alive: bool  # its heartbeat is not overdue
    silent_s: float
    running: int
    queues: dict[str, int]  # each one's concurrency
    handlers: dict[str, str]  # each one's queue
    schedules: dict[str, str]  # each one's definition
    started_at: datetime


def daemons() -> Operation[list[Daemon]]:
    rows = yield from execute("""
        select id, host, pid, condemned is null and heartbeat_at + stale_after > now(),
            greatest(0, date_part('epoch', now() - heartbeat_at)), coalesce(running, 0),
            queues, handlers, schedules, started_at
        from queued.daemon left join (
            select daemon_id as id, count(*) as running from queued.live
            where id = any((select queued.running_ids())::bigint[]) group by 1
        ) claimed using (id)
        order by host, started_at""")
    return [Daemon(*row[:-1], row[-1].astimezone(UTC)) for row in rows]  # type: ignore[call-arg]


def queues_of(handler: str, known: list[Daemon]) -> list[str]:
    """The queues in which living daemons serve the handler: none if nobody does."""
    return sorted({d.handlers[handler] for d in known if d.alive and handler in d.handlers})
