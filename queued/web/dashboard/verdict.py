"""Whether the queue is keeping up, in a few words."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from queued.health import Health, describe_failing
from queued.printable import first_few
from queued.units import format_seconds


@dataclass(frozen=True)
class Verdict:
    tone: Literal["good", "warn", "bad"]
    headline: str
    detail: str


def verdicts(health: Health) -> list[Verdict]:
    """Returns at least one verdict, the most serious first."""
    if not health.live_daemons:
        return [Verdict("bad", "No daemon is running", "Jobs are accepted, and wait for one.")]
    found = []
    longest_s = health.longest_wait_s
    waited = f"The oldest due job of {health.longest_wait_handler} has waited {format_seconds(longest_s)}."
    if broken := sorted({each.name for each in health.broken}):
        found.append(
            Verdict("bad", "A handler is broken", f"{first_few(broken)} cannot be loaded.")
        )
    if health.failing:
        others = [each.name for each in health.failing[1:]]
        detail = describe_failing(health.failing[0]) + (
            f" Also failing: {first_few(others)}." if others else ""
        )
        found.append(Verdict("bad", "Attempts are failing", detail))
    if health.is_behind:
        found.append(Verdict("bad", "Behind", waited))
    tone: Literal["warn", "bad"] = "warn" if health.has_working_daemon else "bad"
    if late := [f"{d.host} for {format_seconds(round(d.silent_s))}" for d in health.late_daemons]:
        found.append(Verdict(tone, "Late heartbeat", f"No heartbeat from {first_few(late)}."))
    if stopping := [daemon.host for daemon in health.stopping_daemons]:
        detail = f"The daemon on {first_few(stopping)} is finishing its jobs, and starts no more."
        found.append(Verdict(tone, "A daemon is stopping", detail))
    if silent := [daemon.host for daemon in health.silent_daemons]:
        found.append(
            Verdict("warn", "A daemon is silent", f"No heartbeat from {first_few(silent)}.")
        )
    if unserved := [each.name for each in health.unserved]:
        found.append(
            Verdict("warn", "Not served", f"No running daemon serves {first_few(unserved)}.")
        )
    if paused := [each.name for each in health.paused]:
        found.append(Verdict("warn", "Paused", f"No job of {first_few(paused)} will start."))
    return found or [Verdict("good", "Keeping up", waited if longest_s else "No job is waiting.")]
