"""`status`."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

import click

from queued.cli.options import connect, json_option
from queued.cli.terminal import (
    complain,
    counted,
    local_time,
    print_json,
    span,
    span_ms,
    table,
)
from queued.errors import DatabaseUnavailable
from queued.health import assess
from queued.printable import visible
from queued.store.reports import status as store
from queued.store.reports.daemons import DaemonStatus
from queued.store.reports.status import HandlerStatus, Status

_WATCH_INTERVAL_S = 2


@click.command()
@click.option("--watch", is_flag=True, help="Show it again every two seconds, until Ctrl-C.")
@json_option
def status(watch: bool, as_json: bool) -> None:
    """LATER jobs wait for their time, BLOCKED ones for other jobs. PREFETCHED jobs are claimed
    by a daemon, and wait for one of its slots. FAILED counts failures that have not been retried.
    """
    session = connect().session
    show = print_json if as_json else _show
    if not watch:
        show(session.perform(store.status()))
        return
    with suppress(KeyboardInterrupt):
        while True:
            try:
                current = session.perform(store.status())
            except DatabaseUnavailable as error:
                complain(str(error))
            else:
                if sys.stdout.isatty() and not as_json:
                    click.clear()
                if not as_json:
                    click.echo(f"{local_time(datetime.now(UTC))}\n")
                show(current)
            time.sleep(_WATCH_INTERVAL_S)


def _show(current: Status) -> None:
    parts = [
        _backlog(current.handlers) if current.handlers else "There are no jobs to report.",
        _last_hour([each for each in current.handlers if each.last_hour.histogram]),
        _daemons(current.daemons),
        "\n".join(map(visible, _notes(current))),
    ]
    click.echo("\n\n".join(filter(None, parts)))


def _backlog(handlers: list[HandlerStatus]) -> str:
    figures = ("DUE", "OLDEST", "LATER", "BLOCKED", "RUNNING", "LONGEST", "PREFETCHED", "FAILED")
    rows = [
        (
            each.name,
            f"{each.backlog.due:,}",
            span(each.backlog.oldest_due_s),
            f"{each.backlog.scheduled:,}",
            f"{each.backlog.blocked:,}",
            f"{each.backlog.running:,}",
            span(each.backlog.oldest_running_s),
            f"{each.backlog.prefetched:,}",
            f"{each.unretried_failures:,}",
            (", ".join(each.queues) or "(unserved)") + (" (paused)" if each.paused else ""),
        )
        for each in handlers
    ]
    return table(("HANDLER", *figures, "QUEUE"), rows, right=figures)


def _last_hour(handlers: list[HandlerStatus]) -> str:
    figures = ("COMPLETED", "FAILED", "CANCELLED", "MEAN WAIT", "MEAN RUN", "95% UNDER")
    rows = [
        (
            each.name,
            f"{each.last_hour.completed:,}",
            f"{each.last_hour.failed:,}",
            f"{each.last_hour.cancelled:,}",
            span_ms(each.last_hour.mean_wait_ms),
            span_ms(each.last_hour.mean_duration_ms),
            span_ms(each.last_hour.under_ms(0.95)),
        )
        for each in handlers
    ]
    return table(("LAST HOUR", *figures), rows, right=figures) if rows else ""


def _daemons(daemons: list[DaemonStatus]) -> str:
    rows = [
        (
            daemon.host,
            daemon.pid,
            local_time(daemon.started_at),
            f"{span(round(daemon.silent_s))} ago" + ("" if daemon.alive else " (stale)"),
            f"{daemon.running:,}",
            f"{daemon.prefetched:,}",
            ", ".join(f"{name} ({slots})" for name, slots in daemon.queues.items()),
        )
        for daemon in daemons
    ]
    headings = ("DAEMON", "PID", "STARTED", "HEARTBEAT", "RUNNING", "PREFETCHED", "QUEUES (SLOTS)")
    return table(headings, rows, right={"PID", "RUNNING", "PREFETCHED"}) if rows else ""


def _notes(current: Status) -> Iterator[str]:
    health = assess(current.handlers, current.daemons)
    if not health.live_daemons:
        yield "No daemon is running. Start one with `queued run`."
    if unserved := [each.name for each in health.unserved]:
        yield f"Nobody serves {', '.join(unserved)}: add a handler, or cancel the jobs."
    for broken in health.broken:
        yield f"The handler {broken}."
    for paused in current.pauses:
        yield f"{paused.name} has been paused since {local_time(paused.paused_at)}."
    if failures := sum(each.unretried_failures for each in current.handlers):
        yield f"{counted(failures)} failed, with no retry: see `queued jobs --by-error`."
