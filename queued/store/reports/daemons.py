"""The daemons that the database knows of, as operators read them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum

from queued.store.driver.statement import Operation, execute
from queued.store.queue.leases import heartbeat_interval_s

#: The condition on queued.daemon for a daemon that still holds its jobs.
IS_ALIVE = "condemned is null and heartbeat_at + stale_after > now()"
_HEARTBEAT_GRACE_S = 2


class DaemonState(StrEnum):
    """What a daemon's heartbeat says of it."""

    ALIVE = "alive"
    STOPPING = "stopping"  # it waits for its running jobs, and starts no more
    LATE = "late"  # it has missed a heartbeat, but still holds its jobs
    SILENT = "silent"  # for `stale_after`, so other daemons recover its jobs


@dataclass(frozen=True, slots=True)
class DaemonStatus:
    """What the database records about one daemon."""

    id: int
    host: str
    pid: int
    alive: bool  # it has not been silent for `stale_after`
    silent_s: float
    running: int
    prefetched: int  # claimed, and waiting for a slot
    queues: dict[str, int]  # each one's concurrency
    handlers: dict[str, str]  # each one's queue
    schedules: dict[str, str]  # each one's definition
    broken: dict[str, str]  # the handlers that it cannot load, each with the error
    configured: list[str]  # all of its config's handlers, which `queue=` can send to its queues
    started_at: datetime
    state: DaemonState


def daemons() -> Operation[list[DaemonStatus]]:
    """Lists every registered daemon, including those that have gone silent."""
    rows = yield from execute(f"""
        select id, host, pid, {IS_ALIVE},
            greatest(0, date_part('epoch', now() - heartbeat_at)), coalesce(running, 0),
            coalesce(prefetched, 0), queues, handlers, schedules, broken,
            array(select jsonb_object_keys(calls)), started_at, stale_after, stopping
        from queued.daemon left join (
            select daemon_id as id, sum(running)::bigint as running,
                sum(prefetched)::bigint as prefetched
            from queued.claim_counts group by 1
        ) claimed using (id)
        order by host, started_at""")
    found = []
    for *columns, started_at, stale_after, stopping in rows:
        alive, silent_s = columns[3:5]
        if not alive:
            state = DaemonState.SILENT
        elif silent_s > heartbeat_interval_s(stale_after) + _HEARTBEAT_GRACE_S:
            state = DaemonState.LATE
        else:
            state = DaemonState.STOPPING if stopping else DaemonState.ALIVE
        found.append(DaemonStatus(*columns, started_at.astimezone(UTC), state))  # type: ignore[call-arg]
    return found


def served_names() -> Operation[list[str]]:
    """The handlers of living daemons. With none, as between two `run --once`, those that ran."""
    rows = yield from execute(f"""
        with living as (select handlers from queued.daemon where {IS_ALIVE})
        select jsonb_object_keys(handlers) collate "C" from living
        union
        select name from queued.job_stats
        where state = 'completed' and not exists (select from living)""")
    return [name for [name] in rows]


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


def serving(handler: str, queue: str | None, known: list[DaemonStatus]) -> list[DaemonStatus]:
    """The living daemons that can take a job, which its enqueue may have given a queue."""
    if queue is None:
        return [each for each in known if each.alive and handler in each.handlers]
    return [
        each for each in known if each.alive and queue in each.queues and handler in each.configured
    ]


def queues_of(handler: str, queue: str | None, known: list[DaemonStatus]) -> list[str]:
    """The queues in which living daemons can take such a job: none if nobody can."""
    return sorted({queue or each.handlers[handler] for each in serving(handler, queue, known)})
