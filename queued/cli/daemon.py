"""`run` and `check`."""

from __future__ import annotations

from contextlib import suppress

import click

from queued.cli.config_flags import config_flags, load_with_flags
from queued.cli.journal import failure_logged_as
from queued.cli.options import named_config
from queued.cli.terminal import counted, print_err, print_out
from queued.config.flags import Flags
from queued.config.locate import configured_dsn, find_database
from queued.errors import ConfigError
from queued.system import processes


@click.command()
@click.option("--queue", "queues", metavar="NAME", multiple=True, help="Serve only these queues.")
@click.option("--once", is_flag=True, help="Recover, run all that is due, and exit.")
@config_flags
def run(queues: tuple[str, ...], once: bool, flags: Flags) -> None:
    """It creates the schema when there is none. SIGTERM stops it gracefully."""
    from queued import supervisor

    with failure_logged_as("daemon.failed"):
        processes.require_kernel_support()
        config = load_with_flags(flags)
        supervisor.run(config, find_database(named_config()), supervisor.RunOptions(queues, once))


@click.command()
@config_flags
def check(flags: Flags) -> None:
    """It imports every handler, finds every command, and tries pending jobs on their tasks."""
    from queued import supervisor
    from queued.config.scripts import missing_scripts
    from queued.store.driver.dsn import checked_dsn
    from queued.supervisor.maintenance.misfits import describe_misfits

    processes.require_kernel_support()
    config = load_with_flags(flags)
    dsn = None
    with suppress(ConfigError):  # only the daemon may be able to read its file
        dsn = configured_dsn(config.file)
    if dsn:
        checked_dsn(dsn)
    config = supervisor.with_tasks(config)
    supervisor.check(config)
    for warning in (*config.warnings, *missing_scripts(config), *describe_misfits(config)):
        print_err(warning)
    source = config.file or ", ".join(flags.task_sources)
    print_out(
        f"{source} is good: {counted(len(config.handlers), 'handler')}, "
        f"{counted(len(config.queues), 'queue')}, {counted(len(config.schedules), 'schedule')}."
    )
