"""`status`."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import TypeVar

import click

from queued.cli.options import connect, json_option
from queued.cli.terminal import (
    counted,
    local_time,
    print_err,
    print_json,
    span,
    span_ms,
    table,
)
from queued.errors import DatabaseUnavailable
from queued.model.options import as_text
from queued.store.driver.statement import Operation
from queued.store.reports import status as store
from queued.store.reports import tenants
from queued.store.reports.daemons import DaemonState, DaemonStatus
from queued.store.reports.health import assess, describe_behind, describe_failing
from queued.store.reports.limits import LimitUse
from queued.store.reports.status import HandlerStatus, Status
from queued.system.printable import first_few, visible

T = TypeVar("T")
_WATCH_INTERVAL_S = 2
_DAEMON_NOTES = {
    DaemonState.ALIVE: "",
    DaemonState.STOPPING: " (stopping)",
    DaemonState.LATE: " (late)",
    DaemonState.SILENT: " (stale)",
}


@click.command()
@click.option("--watch", is_flag=True, help="Show it again every two seconds, until Ctrl-C.")
@click.option("--by-tenant", is_flag=True, help="Show each tenant's backlog, the largest first.")
@click.option("--tenant", help="Show only this tenant's backlog.")
@click.option(
    "--limit",
    type=click.IntRange(1, 1_000_000),
    metavar="N",
    help="How many tenants; by default 50.",
)
@json_option
def status(
    watch: bool, by_tenant: bool, tenant: str | None, limit: int | None, as_json: bool
) -> None:
    """The columns are:

    \b
    DUE, OLDEST       pending jobs whose time has come, and the longest wait
    LATER             jobs that wait for their time or a retry, and workflows
                      that wait for a sleep, a signal or children
    BLOCKED           jobs that wait for `after` or a serial key
    RUNNING, LONGEST  running jobs, and how long the oldest has run
    PREFETCHED        short jobs that a daemon has claimed beyond its slots;
                      their state is already `running`
    FAILED            failed jobs that are kept and have not been retried
    QUEUE             where daemons serve the handler, or (unserved)
    LAST HOUR         finished jobs, purged ones included, with the wait and
                      the duration of their last attempts

    Handlers that a daemon cannot load follow, with their errors. --json has them in that daemon's
    `broken`, and with --watch prints one value each time.
    """
    if by_tenant or tenant is not None:
        as_text({"tenant": tenant})
        _report(lambda: tenants.by_tenant(limit or 50, tenant), _show_tenants, watch, as_json)
    elif limit:
        raise click.UsageError("--limit goes with --by-tenant.")
    else:
        _report(store.status, _show, watch, as_json)


def _report(
    read: Callable[[], Operation[T]], as_table: Callable[[T], None], watch: bool, as_json: bool
) -> None:
    session = connect().session
    show = print_json if as_json else as_table
    if not watch:
        show(session.perform(read()))
        return
    with suppress(KeyboardInterrupt):
        while True:
            try:
                current = session.perform(read())
            except DatabaseUnavailable as error:
                print_err(str(error))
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
        _limits(current.limits),
        _daemons(current.daemons),
        "\n".join(map(visible, _notes(current))),
    ]
    click.echo("\n\n".join(filter(None, parts)))


def _show_tenants(report: tenants.TenantReport) -> None:
    figures = ("DUE", "OLDEST", "LATER", "BLOCKED", "RUNNING")
    rows = [
        (
            (each.tenant or "(no tenant)") + (" (paused)" if each.paused else ""),
            f"{each.due:,}",
            span(each.oldest_due_s),
            f"{each.scheduled:,}",
            f"{each.blocked:,}",
            f"{each.running:,}",
        )
        for each in report.tenants
    ]
    if not rows:
        click.echo("There are no unfinished jobs to report.")
        return
    click.echo(table(("TENANT", *figures), rows, right=figures))
    if report.total > len(rows):
        click.echo(f"\nThese are {len(rows):,} of {report.total:,} tenants. --limit shows more.")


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


def _limits(limits: list[LimitUse]) -> str:
    rows = [
        (each.limit.name, f"{each}{' (reached)' * each.is_reached}", first_few(each.limit.handlers))
        for each in limits
    ]
    return table(("LIMIT", "IN USE", "HANDLERS"), rows) if rows else ""


def _daemons(daemons: list[DaemonStatus]) -> str:
    rows = [
        (
            daemon.host,
            daemon.pid,
            local_time(daemon.started_at),
            f"{span(round(daemon.silent_s))} ago" + _DAEMON_NOTES[daemon.state],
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
    if unserved := [each.unserved_name for each in health.unserved]:
        yield f"Nobody serves {', '.join(unserved)}: add a handler, or cancel the jobs."
    for broken in health.broken:
        yield f"The handler {broken}."
    yield from map(describe_failing, health.failing)
    yield from map(describe_behind, health.behind)
    for paused in current.pauses:
        yield paused.describe(local_time)
    if failures := sum(each.unretried_failures for each in current.handlers):
        yield f"{counted(failures)} failed, with no retry: see `queued jobs --by-error`."
