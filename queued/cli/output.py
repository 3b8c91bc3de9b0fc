"""`logs`."""

from __future__ import annotations

import time

import click

from queued.cli.options import connect
from queued.client import calls
from queued.store.reports.output import START, OutputPart
from queued.system.printable import visible

_FOLLOW_INTERVAL_S = 0.25


@click.command()
@click.argument("job_id", metavar="ID", type=int)
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the job is final.")
def logs(job_id: int, follow: bool) -> None:
    """Of a long output, the start and the end are kept: see the setting keep_output."""
    session, cursor, at_line_start = connect().session, START, True
    while True:
        page = session.perform(calls.output(job_id, cursor))
        for part in page.parts:
            if notices := _notices(part):
                click.echo(notices if at_line_start else f"\n{notices}")
            lines = (visible(line.expandtabs()) for line in part.text.split("\n"))
            click.echo("\n".join(lines), nl=False)
            at_line_start = part.text.endswith("\n")
        cursor = page.cursor
        if page.finished or not (page.more or follow):
            break
        if not page.more:
            time.sleep(_FOLLOW_INTERVAL_S)
    if cursor == START:
        click.echo(f"Job {job_id} has no stored output.", err=True)


def _notices(part: OutputPart) -> str:
    heading = [f"--- Attempt {part.attempt} ---"] if part.starts_attempt else []
    gap = [f"[{part.omitted_bytes:,} bytes not kept]"] if part.omitted_bytes else []
    return "\n".join(heading + gap)
