"""Whether the queue is keeping up, in a few words."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from queued.store.reports.daemons import Daemon
from queued.store.reports.status import HandlerStatus
from queued.web.dashboard.rendering import span

BEHIND_S = 300


@dataclass(frozen=True)
class Verdict:
    tone: Literal["good", "warn", "bad"]
    headline: str
    detail: str


def verdicts(handlers: Sequence[HandlerStatus], daemons: Sequence[Daemon]) -> list[Verdict]:
    """The gravest first. There is always one."""
    if not any(daemon.alive for daemon in daemons):
        return [Verdict("bad", "No daemon is running", "Jobs are accepted, and wait for one.")]
    found = []
    working = [each for each in handlers if each.queues and not each.paused]
    longest_s, name = max(
        ((each.backlog.oldest_due_s or 0, each.name) for each in working), default=(0, "")
    )
    waited = f"The oldest due job of {name} has waited {span(longest_s)}."
    if longest_s >= BEHIND_S:
        found.append(Verdict("bad", "Behind", waited))
    if silent := [daemon.host for daemon in daemons if not daemon.alive]:
        found.append(Verdict("warn", "A daemon is silent", f"No heartbeat from {_few(silent)}."))
    if unserved := [each.name for each in handlers if each.backlog.pending and not each.queues]:
        found.append(Verdict("warn", "Not served", f"No running daemon serves {_few(unserved)}."))
    if paused := [each.name for each in handlers if each.paused]:
        found.append(Verdict("warn", "Paused", f"No job of {_few(paused)} will start."))
    return found or [Verdict("good", "Keeping up", waited if longest_s else "No job is waiting.")]


def _few(names: Sequence[str]) -> str:
    more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return ", ".join(names[:3]) + more
