"""`dev`."""

from __future__ import annotations

import os
import shlex
import shutil
import signal
import sys
import threading
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import click

from queued import demo, logs, supervisor
from queued.cli.config_flags import config_flags, load_with_flags, project_config
from queued.cli.dev_dashboard import dashboard
from queued.cli.dev_reload import reloading_on_save
from queued.cli.jobs import job_table
from queued.cli.options import named_config
from queued.cli.terminal import print_err
from queued.client import Client
from queued.config import private
from queued.config.flags import Flags
from queued.config.load import load
from queued.config.locate import Database, configured_dsn, find_database
from queued.config.private import DEV_STATE_DIR
from queued.devdb import PrivatePostgres
from queued.errors import ConfigError, QueuedError
from queued.store.admin.migrate import migrate
from queued.store.driver.connection import Connection
from queued.store.driver.session import drive
from queued.system import processes

_NEXT_STEPS = """
That was a success, a retry, a wait and a failure. {where}:

    {queued} status
    {queued} show {failed}
    {queued} enqueue checksum '{{"path": "/etc/os-release"}}' --wait

To run your own code, write these two files and start `{queued} dev` again:

    # tasks.py
    import queued

    @queued.task
    def greet(name: str) -> str:
        return f"Hello, {{name}}"

    # queued.toml
    daemon.tasks = ["tasks"]
"""


@click.command()
@click.option("--once", is_flag=True, help="Run the demo, or all that is due, and exit.")
@config_flags
def dev(once: bool, flags: Flags) -> None:
    """The database is kept in ./.queued. While this runs, other commands and queued.Client() in
    this folder find it. Saving code or the config reloads the daemon.

    Delete ./.queued to start again. If the config or $QUEUED_DSN names another database, other
    commands use that one, but dev does not, and says so. It reads /etc/queued/queued.toml only if
    you name that file. It also serves the dashboard, on another port if 8470 is taken, and prints a
    link that signs you in.
    """
    processes.require_kernel_support()
    own_config = load_with_flags(flags) if flags.task_sources or project_config() else None
    folder = Path(private.FOLDER_NAME).absolute()
    with PrivatePostgres(folder) as postgres, ExitStack() as beside:
        _use_private_database(postgres.dsn)
        config = own_config or load(demo.write_config(folder), flags)
        database = find_database(config.file)
        _migrate(database)
        dashboard_message = None if once else beside.enter_context(dashboard(database))
        start_watching = None
        if own_config and not once:
            watching = reloading_on_save(config, DEV_STATE_DIR.absolute())
            start_watching = beside.enter_context(watching)
        if not once:
            print_err(f"Database: QUEUED_DSN={shlex.quote(postgres.dsn)}")
        problems: list[QueuedError] = []
        stopped = threading.Event()

        def on_ready() -> None:
            if start_watching:
                start_watching()
            if own_config is None or dashboard_message:
                threading.Thread(target=introduce, daemon=True).start()

        def introduce() -> None:
            try:
                if own_config is None:
                    _show_demo(database, folder, once)
                if dashboard_message:
                    print_err(dashboard_message())
            except QueuedError as error:
                problems.append(error)
            finally:
                if (once or problems) and not stopped.is_set():
                    os.kill(os.getpid(), signal.SIGTERM)

        # The demo has delayed jobs to wait for, so it decides when the daemon stops.
        options = supervisor.RunOptions(
            once=once and own_config is not None,
            for_people=sys.stdout.isatty(),
            state_dir=DEV_STATE_DIR.absolute(),
            on_ready=on_ready,
        )
        supervisor.run(config, database, options)
        stopped.set()
        for problem in problems:
            raise QueuedError(f"The demo stopped: {problem}")


def _migrate(database: Database) -> None:
    """The private database is up only while `dev` runs, so nothing else could upgrade it."""
    with Connection.open(database) as connection:
        drive(migrate(database.schema), connection.run)


def _use_private_database(dsn: str) -> None:
    """Points reloads and handlers at the private database, whatever the config names."""
    try:
        elsewhere = configured_dsn(named_config()) not in (None, dsn)
    except ConfigError:
        elsewhere = True
    if elsewhere:
        print_err(
            "This daemon uses the private database, but other commands here use the configured "
            f"one. To lead them to it:\n    export QUEUED_DSN={shlex.quote(dsn)}"
        )
    os.environ["QUEUED_DSN"] = dsn
    os.environ["STATE_DIRECTORY"] = str(DEV_STATE_DIR.absolute())


def _show_demo(database: Database, folder: Path, once: bool) -> None:
    with Client(database.dsn, schema=database.schema) as client:
        jobs = [client.wait(job_id) for job_id in demo.enqueue(client, folder)]
    logs.flush(1)
    queued = _how_to_call()
    where = f"Start `{queued} dev`, and in" if once else "In"
    steps = _NEXT_STEPS.format(
        where=f"{where} another terminal in this folder, try", queued=queued, failed=jobs[-1].id
    )
    with_results = [replace(job, message=job.result) for job in jobs]  # The table shows messages.
    click.echo(f"\n{job_table(with_results)}\n{steps}", err=True)


def _how_to_call() -> str:
    """The command to show in hints. `make dev` runs a queued that is not on the PATH."""
    if shutil.which("queued"):
        return "queued"
    if sys.argv[0].endswith("__main__.py"):
        return f"{shlex.quote(sys.executable)} -m queued"
    return shlex.quote(sys.argv[0])
