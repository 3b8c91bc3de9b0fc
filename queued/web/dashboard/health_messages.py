"""Whether the queue is keeping up, in a few words."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from queued.model.units import format_seconds
from queued.store.reports.health import Health, describe_failing
from queued.system.printable import first_few
from queued.web.dashboard.pause_rows import PauseRow


@dataclass(frozen=True)
class HealthMessage:
    severity: Literal["good", "warn", "bad"]
    headline: str
    detail: str


def health_messages(health: Health, pauses: Sequence[PauseRow]) -> list[HealthMessage]:
    """Returns at least one message, the most serious first."""
    paused = [HealthMessage("warn", "Paused", _describe(pauses))] if pauses else []
    if not health.live_daemons:
        detail = "Jobs are accepted, and wait for one."
        return [HealthMessage("bad", "No daemon is running", detail), *paused]
    found = []
    name, longest_s = health.longest_wait_handler, health.longest_wait_s
    waited = f"The oldest due job of {name} has waited {format_seconds(longest_s)}."
    if broken := sorted({each.name for each in health.broken}):
        found.append(
            HealthMessage("bad", "A handler is broken", f"{first_few(broken)} cannot be loaded.")
        )
    if health.failing:
        others = [each.name for each in health.failing[1:]]
        detail = describe_failing(health.failing[0]) + (
            f" Also failing: {first_few(others)}." if others else ""
        )
        found.append(HealthMessage("bad", "Attempts are failing", detail))
    if health.is_behind:
        found.append(HealthMessage("bad", "Behind", waited))
    severity: Literal["warn", "bad"] = "warn" if health.has_working_daemon else "bad"
    if late := [f"{d.host} for {format_seconds(round(d.silent_s))}" for d in health.late_daemons]:
        found.append(
            HealthMessage(severity, "Late heartbeat", f"No heartbeat from {first_few(late)}.")
        )
    if stopping := [daemon.host for daemon in health.stopping_daemons]:
        detail = f"The daemon on {first_few(stopping)} is finishing its jobs, and starts no more."
        found.append(HealthMessage(severity, "A daemon is stopping", detail))
    if silent := [daemon.host for daemon in health.silent_daemons]:
        found.append(
            HealthMessage("warn", "A daemon is silent", f"No heartbeat from {first_few(silent)}.")
        )
    if unserved := [each.unserved_name for each in health.unserved]:
        found.append(
            HealthMessage("warn", "Not served", f"No running daemon serves {first_few(unserved)}.")
        )
    return [*found, *paused] or [
        HealthMessage("good", "Keeping up", waited if longest_s else "No job is waiting.")
    ]


def _describe(pauses: Sequence[PauseRow]) -> str:
    subjects = [row.pause.subject + (f" ({row.due:,} due)" if row.due else "") for row in pauses]
    return f"There is a pause of {first_few(subjects)}."
