"""Whether the queue is keeping up, in a few words."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from queued.model.units import format_seconds
from queued.store.reports.health import Health, describe_failing
from queued.system.printable import first_few


@dataclass(frozen=True)
class HealthMessage:
    severity: Literal["good", "warn", "bad"]
    headline: str
    detail: str


def health_messages(health: Health) -> list[HealthMessage]:
    """Returns at least one message, the most serious first."""
    if not health.live_daemons:
        return [
            HealthMessage("bad", "No daemon is running", "Jobs are accepted, and wait for one.")
        ]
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
    if paused := [each.name for each in health.paused]:
        found.append(HealthMessage("warn", "Paused", f"No job of {first_few(paused)} will start."))
    return found or [
        HealthMessage("good", "Keeping up", waited if longest_s else "No job is waiting.")
    ]
