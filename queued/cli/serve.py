"""`serve`."""

from __future__ import annotations

import sys

import click

from queued import logs, web
from queued.cli.journal import failure_logged_as
from queued.cli.options import named_config
from queued.config.locate import find_database


@click.command()
@click.option("--bind", metavar="HOST:PORT", default=web.DEFAULT_BIND, show_default=True)
@click.option(
    "--poll-rate",
    metavar="N",
    type=click.IntRange(1, 1_000_000),
    default=20,
    show_default=True,
    help="Reads a second for each token.",
)
@click.option(
    "--public-metrics/--private-metrics",
    help="Whether anyone may read /metrics. By default it needs a token.",
)
@failure_logged_as("web.failed")
def serve(bind: str, poll_rate: int, public_metrics: bool) -> None:
    """It speaks plain HTTP: for other hosts, put a proxy with TLS in front. Make a token for it
    with `queued token create`.

    Port 0 takes a free port, which the event web.ready logs. A token's burst of reads may use five
    seconds' worth of --poll-rate.
    """
    web.require_extra()
    from queued.web.server import run
    from queued.web.services import ServerOptions

    database = find_database(named_config())
    logs.configure("info", for_people=sys.stdout.isatty())
    with web.listen(bind) as listener:
        run(database, listener, ServerOptions(poll_rate, public_metrics))
