"""The daemons that the database knows of, as operators read them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from queued.store.driver.statement import Operation, execute

# Every claimed job, and whether it is running or prefetched. A daemon does not report each start,
# so the first jobs that it claimed count as running, as many as their queue has slots.
CLAIMED_JOBS = """(
    select job.name, job.daemon_id, job.started_at, coalesce(
        row_number() over (
            partition by job.daemon_id, d.handlers ->> job.name
            order by job.ahead, job.claim, job.priority desc, job.id
        ) <= (d.queues ->> (d.handlers ->> job.name))::integer,
        not job.ahead  -- a reload has removed the handler
    ) as is_running
    from queued.live job left join queued.daemon d on d.id = job.daemon_id
    where job.id = any((select queued.running_ids())::bigint[])
)"""


@dataclass(frozen=True, slots=True)
class DaemonStatus:
    """What the database records about one daemon."""

    id: int
    host: str
    pid: int
    alive: bool  # its heartbeat is not overdue
    silent_s: float
    running: int
    prefetched: int  # claimed, and waiting for a slot
    queues: dict[str, int]  # each one's concurrency
    handlers: dict[str, str]  # each one's queue
    schedules: dict[str, str]  # each one's definition
    broken: dict[str, str]  # the handlers that it cannot load, each with the error
    started_at: datetime


def daemons() -> Operation[list[DaemonStatus]]:
    """Lists every registered daemon, including those that have gone silent."""
    rows = yield from execute(f"""
        select id, host, pid, condemned is null and heartbeat_at + stale_after > now(),
            greatest(0, date_part('epoch', now() - heartbeat_at)), coalesce(running, 0),
            coalesce(prefetched, 0), queues, handlers, schedules, broken, started_at
        from queued.daemon left join (
            select daemon_id as id, count(*) filter (where is_running) as running,
                count(*) filter (where not is_running) as prefetched
            from {CLAIMED_JOBS} job group by 1
        ) claimed using (id)
        order by host, started_at""")
    return [DaemonStatus(*row[:-1], row[-1].astimezone(UTC)) for row in rows]  # type: ignore[call-arg]


@dataclass(frozen=True, slots=True)
class BrokenHandler:
    """A handler that a running daemon cannot load."""

    name: str
    host: str
    error: str

    def __str__(self) -> str:
        return f'"{self.name}" cannot be loaded on {self.host} ({self.error})'


def broken_handlers(known: Sequence[DaemonStatus]) -> list[BrokenHandler]:
    """One entry for each handler, host and error."""
    found = {(name, d.host, error) for d in known if d.alive for name, error in d.broken.items()}
    return [BrokenHandler(*each) for each in sorted(found)]


def queues_of(handler: str, known: list[DaemonStatus]) -> list[str]:
    """The queues in which living daemons serve the handler: none if nobody does."""
    return sorted({d.handlers[handler] for d in known if d.alive and handler in d.handlers})
