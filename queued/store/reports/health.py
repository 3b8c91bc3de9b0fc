"""The rules that say whether the queue is healthy.

`queued status`, `queued doctor`, the dashboard and /metrics each report the result their own way.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from queued.model.units import format_seconds
from queued.store.reports.daemons import BrokenHandler, DaemonState, DaemonStatus, broken_handlers
from queued.store.reports.status import HEALTH_WINDOW, HandlerStatus

#: The queue is behind once a job that could start has been due for this long.
BEHIND_S = 300
#: A handler that also completes jobs is failing from this many failed attempts, and this share.
FAILING_ATTEMPTS = 5
FAILING_SHARE = 0.25


@dataclass(frozen=True, slots=True)
class Health:
    """What is wrong with the queue, if anything."""

    live_daemons: list[DaemonStatus]
    silent_daemons: list[DaemonStatus]
    late_daemons: list[DaemonStatus]  # these and the next are among the live ones
    stopping_daemons: list[DaemonStatus]
    failing: list[HandlerStatus]
    behind: list[HandlerStatus]
    unserved: list[HandlerStatus]  # empty if no daemon is running, which is then the one problem
    broken: list[BrokenHandler]
    longest_wait_s: float  # of the due jobs whose handler is served and not paused
    longest_wait_handler: str

    @property
    def is_behind(self) -> bool:
        """Whether a job that could start has waited too long."""
        return bool(self.behind)

    @property
    def has_working_daemon(self) -> bool:
        """Whether any daemon is known to be starting jobs."""
        return any(daemon.state is DaemonState.ALIVE for daemon in self.live_daemons)


def is_failing(handler: HandlerStatus) -> bool:
    """Whether so many of its latest attempts failed that it is more than an occasional error."""
    failed, completed = handler.last_ten_minutes.failed_attempts, handler.last_ten_minutes.completed
    if not completed:
        return failed > 1
    return failed >= FAILING_ATTEMPTS and failed >= FAILING_SHARE * (failed + completed)


def describe_failing(handler: HandlerStatus) -> str:
    """A sentence with the figures that `is_failing` judges."""
    latest = handler.last_ten_minutes
    return (
        f"{latest.failed_attempts:,} of {latest.failed_attempts + latest.completed:,} attempts of "
        f"{handler.name} failed in the last {HEALTH_WINDOW.seconds // 60} minutes."
    )


def describe_behind(handler: HandlerStatus) -> str:
    """A sentence with the wait that puts the handler behind."""
    waited = format_seconds(round(handler.backlog.oldest_due_s or 0))
    return f"The handler {handler.name} is behind: a job has been due for {waited}."


def assess(handlers: Sequence[HandlerStatus], daemons: Sequence[DaemonStatus]) -> Health:
    """Applies the rules to a reading of the handlers and the daemons."""
    live = [daemon for daemon in daemons if daemon.alive]
    working = [each for each in handlers if each.queues and not each.paused]
    longest_wait_s, name = max(
        ((each.backlog.oldest_due_s or 0, each.name) for each in working), default=(0, "")
    )
    return Health(
        live_daemons=live,
        silent_daemons=[daemon for daemon in daemons if not daemon.alive],
        late_daemons=[daemon for daemon in live if daemon.state is DaemonState.LATE],
        stopping_daemons=[daemon for daemon in live if daemon.state is DaemonState.STOPPING],
        failing=[each for each in handlers if is_failing(each)],
        behind=[each for each in working if (each.backlog.oldest_due_s or 0) >= BEHIND_S],
        unserved=[each for each in handlers if each.unserved] if live else [],
        broken=broken_handlers(daemons),
        longest_wait_s=longest_wait_s,
        longest_wait_handler=name,
    )
