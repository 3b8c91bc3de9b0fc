"""The rules that say whether the queue is healthy.

`queued status`, `queued doctor` and the dashboard each put the result in their own words.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from queued.store.reports.daemons import BrokenHandler, DaemonStatus, broken_handlers
from queued.store.reports.status import HandlerStatus

#: The queue is behind once a job that could start has been due for this long.
BEHIND_S = 300


@dataclass(frozen=True, slots=True)
class Health:
    """What is wrong with the queue, if anything."""

    live_daemons: list[DaemonStatus]
    silent_daemons: list[DaemonStatus]
    unserved: list[HandlerStatus]  # empty if no daemon is running, which is then the one problem
    broken: list[BrokenHandler]
    paused: list[HandlerStatus]
    longest_wait_s: float  # of the due jobs whose handler is served and not paused
    longest_wait_handler: str

    @property
    def is_behind(self) -> bool:
        """Whether a job that could start has waited too long."""
        return self.longest_wait_s >= BEHIND_S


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
        unserved=[each for each in handlers if each.unserved] if live else [],
        broken=broken_handlers(daemons),
        paused=[each for each in handlers if each.paused],
        longest_wait_s=longest_wait_s,
        longest_wait_handler=name,
    )
