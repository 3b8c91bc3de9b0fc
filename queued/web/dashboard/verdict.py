"""Whether the queue is keeping up, in a few words."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from queued.health import Health, describe_failing
from queued.web.dashboard.rendering import span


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
    waited = f"The oldest due job of {health.longest_wait_handler} has waited {span(longest_s)}."
    if broken := sorted({each.name for each in health.broken}):
        found.append(Verdict("bad", "A handler is broken", f"{_few(broken)} cannot be loaded."))
    if health.failing:
        others = [each.name for each in health.failing[1:]]
        detail = describe_failing(health.failing[0]) + (
            f" Also failing: {_few(others)}." if others else ""
        )
        found.append(Verdict("bad", "Attempts are failing", detail))
    if health.is_behind:
        found.append(Verdict("bad", "Behind", waited))
    tone: Literal["warn", "bad"] = "warn" if health.has_working_daemon else "bad"
    if late := [f"{d.host} for {span(round(d.silent_s))}" for d in health.late_daemons]:
        found.append(Verdict(tone, "Late heartbeat", f"No heartbeat from {_few(late)}."))
    if stopping := [daemon.host for daemon in health.stopping_daemons]:
        detail = f"The daemon on {_few(stopping)} is finishing its jobs, and starts no more."
        found.append(Verdict(tone, "A daemon is stopping", detail))
    if silent := [daemon.host for daemon in health.silent_daemons]:
        found.append(Verdict("warn", "A daemon is silent", f"No heartbeat from {_few(silent)}."))
    if unserved := [each.name for each in health.unserved]:
        found.append(Verdict("warn", "Not served", f"No running daemon serves {_few(unserved)}."))
    if paused := [each.name for each in health.paused]:
        found.append(Verdict("warn", "Paused", f"No job of {_few(paused)} will start."))
    return found or [Verdict("good", "Keeping up", waited if longest_s else "No job is waiting.")]


def _few(names: Sequence[str]) -> str:
    more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return ", ".join(names[:3]) + more
