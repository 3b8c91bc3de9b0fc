"""Checks that jobs are being served."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator

from queued.config.files import suggest
from queued.doctor.finding import Finding, Severity
from queued.model.units import format_seconds
from queued.store.reports.health import Health, describe_behind, describe_failing
from queued.store.reports.status import Status
from queued.system.sandbox import UNIT_VARIABLE


def daemons(health: Health) -> Iterator[Finding]:
    for daemon in health.silent_daemons:
        silence = format_seconds(round(daemon.silent_s))
        yield Finding(
            "daemons",
            Severity.PROBLEM,
            f"The daemon on {daemon.host} (pid {daemon.pid}) has been silent for {silence}. "
            f"Jobs that it holds: {daemon.running + daemon.prefetched:,}.",
            "Read its log on that host, and restart it. Any live daemon recovers its jobs.",
        )
    for daemon in health.late_daemons:
        summary = f"The daemon on {daemon.host} (pid {daemon.pid}) has a late heartbeat."
        yield Finding("daemons", Severity.WARNING, summary, "Read its log on that host.")
    for daemon in health.stopping_daemons:
        summary = f"The daemon on {daemon.host} (pid {daemon.pid}) is stopping."
        fix = "It starts no more jobs. Start it again when its running jobs have ended."
        yield Finding("daemons", Severity.WARNING, summary, fix)
    for broken in health.broken:
        fix = "Its log on that host has the details. Correct the handler, and run `queued reload`."
        yield Finding("handlers", Severity.PROBLEM, f"The handler {broken}.", fix)
    if alive := [f"{d.host} (pid {d.pid})" for d in health.live_daemons]:
        yield Finding("daemons", Severity.OK, ", ".join(alive))
    else:
        unit = os.environ.get(UNIT_VARIABLE)
        fix = f"Run `{f'systemctl start {unit}' if unit else 'queued run'}`."
        yield Finding("daemons", Severity.PROBLEM, "No daemon is running.", fix)


def backlog(current: Status, health: Health) -> Iterator[Finding]:
    for paused in current.pauses:
        summary = paused.describe(lambda moment: f"{moment:%Y-%m-%d %H:%M:%S %Z}")
        fix = f"{'Wait, or run' if paused.ends_at else 'Run'} `{paused.resume_command}`."
        yield Finding("pauses", Severity.WARNING, summary, fix)
    behind = {handler.name for handler in health.behind}
    for used in current.limits:
        summary = f"Use of {used.limit.subject}: {used}"
        if used.is_reached and not behind.isdisjoint(used.limit.handlers):
            fix = "Jobs come faster than it lets them start. Raise it, or enqueue fewer."
            yield Finding("limits", Severity.WARNING, f"{summary}.", fix)
        else:
            yield Finding("limits", Severity.OK, summary)
    for handler in health.failing:
        fix = f"Run `queued jobs --name {shlex.quote(handler.name)}`, and `queued show ID`."
        yield Finding("attempts", Severity.WARNING, describe_failing(handler), fix)
    for handler in health.behind:
        fix = "Run `queued status` to see whether its slots are full, or a limit holds it back."
        yield Finding("backlog", Severity.WARNING, describe_behind(handler), fix)
    if not health.live_daemons:
        return  # No name is served, and the check of the daemons has reported why.
    served = [handler.name for handler in current.handlers if handler.queues]
    for handler in health.unserved:
        if any(handler.unserved_queues):
            fix = "Add the queue and the handler to a daemon's config, and run `queued reload`."
            yield Finding("names", Severity.PROBLEM, f"Nobody serves {handler.unserved_name}.", fix)
            continue
        guess = suggest(handler.name, served, "no daemon has such a handler.")
        yield Finding(
            "names",
            Severity.PROBLEM,
            f'Nobody serves "{handler.name}" ({handler.backlog.pending:,} pending): {guess}',
            "Add the handler and run `queued reload`, or run "
            f"`queued cancel --name {shlex.quote(handler.name)}`.",
        )
    if not health.unserved:
        yield Finding("names", Severity.OK, "Every pending job has a daemon that serves it")
