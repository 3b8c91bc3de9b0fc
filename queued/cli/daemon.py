"""`run` and `check`."""

from __future__ import annotations

from contextlib import suppress

import click

from queued.cli.journal import failure_logged_as
from queued.cli.options import load_config, named_config
from queued.cli.terminal import counted, say
from queued.config.locate import configured_dsn, find_database
from queued.errors import ConfigError
from queued.system import processes


@click.command()
@click.option("--queue", "queues", metavar="NAME", multiple=True, help="Serve only these queues.")
@click.option("--once", is_flag=True, help="Recover, run all that is due, and exit.")
def run(queues: tuple[str, ...], once: bool) -> None:
    """It creates the schema when there is none. SIGTERM stops it gracefully."""
    from queued import supervisor

    with failure_logged_as("daemon.failed"):
        processes.require_kernel_support()
        config = load_config()
        supervisor.run(config, find_database(named_config()), supervisor.RunOptions(queues, once))


@click.command()
def check() -> None:
    """It imports every handler and finds every command, and does not connect to the database."""
    from queued import supervisor
    from queued.store.driver.dsn import checked_dsn

    processes.require_kernel_support()
    config = load_config()
    dsn = None
    with suppress(ConfigError):  # only the daemon may be able to read its file
        dsn = configured_dsn(config.path)
    if dsn:
        checked_dsn(dsn)
    config = supervisor.with_tasks(config)
    supervisor.check(config)
    say(
        f"{config.path} is good: {counted(len(config.handlers), 'handler')}, "
        f"{counted(len(config.queues), 'queue')}, {counted(len(config.schedules), 'schedule')}."
    )
