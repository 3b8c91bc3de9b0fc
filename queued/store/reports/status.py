"""Whether the queue is keeping up: the backlog of each handler, and who serves it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from datetime import timedelta

from queued.store.driver.statement import Operation, execute
from queued.store.queue.pauses import Kind, Paused, names, pauses
from queued.store.reports import tenants
from queued.store.reports.daemons import DaemonStatus, daemons, queues_of
from queued.store.reports.job_stats import Finished, totals
from queued.store.reports.limits import LimitUse, total_use

RECENT = timedelta(hours=1)
HEALTH_WINDOW = timedelta(minutes=10)


@dataclass(frozen=True, slots=True)
class Backlog:
    """One handler's unfinished jobs, by what they wait for."""

    due: int = 0
    scheduled: int = 0  # waiting for their time, or suspended
    blocked: int = 0  # waiting for other jobs
    running: int = 0
    prefetched: int = 0  # claimed by a daemon, and waiting for one of its slots
    oldest_due_s: float | None = None
    oldest_running_s: float | None = None
    by_queue: dict[str, int] = field(default_factory=dict)  # pending jobs that were given a queue

    @property
    def pending(self) -> int:
        return self.due + self.scheduled + self.blocked


@dataclass(frozen=True, slots=True)
class HandlerStatus:
    """One handler's backlog, failures and recent work."""

    name: str
    queues: list[str]  # where living daemons serve it
    paused: bool  # itself, by its shared limit, or in every one of its queues
    backlog: Backlog
    unretried_failures: int
    last_hour: Finished
    last_ten_minutes: Finished = field(default_factory=Finished)
    unserved_queues: list[str | None] = field(default_factory=list)  # None stands for its own.

    @property
    def unserved(self) -> bool:
        """Whether it has pending jobs that no running daemon can take."""
        return bool(self.unserved_queues) or (bool(self.backlog.pending) and not self.queues)

    @property
    def unserved_name(self) -> str:
        """How a message names what is unserved."""
        queues = " or ".join(filter(None, self.unserved_queues))
        return f"{self.name} in the queue {queues}" if queues else self.name


@dataclass(frozen=True, slots=True)
class Status:
    """Everything that `queued status` shows."""

    handlers: list[HandlerStatus]
    daemons: list[DaemonStatus]
    pauses: list[Paused]
    unserved: list[str]  # names that have pending jobs and no living daemon
    limits: list[LimitUse]


def status() -> Operation[Status]:
    """Reads the queue's status. It scans every pending job, so its cost grows with the backlog."""
    live = yield from backlogs()
    failures = yield from unretried_failures()
    finished = yield from totals(RECENT)
    latest = yield from totals(HEALTH_WINDOW)
    known = yield from daemons()
    paused = yield from pauses()
    if names(paused, Kind.TENANT):  # Its jobs wait on purpose, so the queue is not behind.
        waited = yield from tenants.oldest_unpaused_due_s()
        live = {name: replace(each, oldest_due_s=waited.get(name)) for name, each in live.items()}
    served = {name for daemon in known if daemon.alive for name in daemon.handlers}
    handlers = []
    for name in sorted({*live, *failures, *finished, *served}):
        backlog = live.get(name, Backlog())
        served_in = {each: queues_of(name, each, known) for each in (None, *backlog.by_queue)}
        queues = sorted({queue for each in served_in.values() for queue in each})
        if backlog.pending == sum(backlog.by_queue.values()):
            del served_in[None]
        handlers.append(
            HandlerStatus(
                name,
                queues,
                is_paused(name, queues, paused),
                backlog,
                failures.get(name, 0),
                finished.get(name, Finished()),
                latest.get(name, Finished()),
                [queue for queue, served in served_in.items() if not served],
            )
        )
    unserved = [each.name for each in handlers if each.unserved]
    return Status(handlers, known, paused, unserved, (yield from total_use()))


def is_paused(handler: str, queues: list[str], paused: list[Paused]) -> bool:
    """Whether the handler itself is paused, or its shared limit, or every queue that serves it."""
    if any(handler in each.handlers for each in paused):
        return True
    return handler in names(paused, Kind.HANDLER) or (
        bool(queues) and names(paused, Kind.QUEUE).issuperset(queues)
    )


def backlogs() -> Operation[dict[str, Backlog]]:
    """The unfinished jobs of each handler."""
    rows = yield from execute("""
        select name, coalesce(due, 0), coalesce(scheduled, 0), coalesce(blocked, 0),
            coalesce(running, 0), coalesce(prefetched, 0),
            date_part('epoch', clock_timestamp() - oldest_due_at),
            date_part('epoch', clock_timestamp() - oldest_started_at), coalesce(by_queue, '{}')
        from (
            select name, sum(due) as due, sum(scheduled) as scheduled, sum(blocked) as blocked,
                min(oldest_due_at) filter (where queue is null or queue in (
                    select jsonb_object_keys(queues) from queued.daemon
                    except select name from queued.paused('queue'))) as oldest_due_at,
                jsonb_object_agg(queue, due + scheduled + blocked)
                    filter (where queue is not null) as by_queue
            from queued.pending_counts group by name
        ) pending full join (
            select name, sum(running) as running, sum(prefetched) as prefetched,
                min(started_at) filter (where running > 0) as oldest_started_at
            from queued.claim_counts group by name
        ) claimed using (name)""")
    return {
        name: Backlog(int(due), int(later), int(blocked), int(running), int(prefetched), *rest)
        for name, due, later, blocked, running, prefetched, *rest in rows
    }


def unretried_failures() -> Operation[dict[str, int]]:
    """Counts each handler's failed jobs that were not retried."""
    rows = yield from execute(
        "select name, count(*) from queued.failed_jobs where retried_as is null group by name"
    )
    return {name: int(count) for name, count in rows}
