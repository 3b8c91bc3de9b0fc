"""`run`, `check` and `reload`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from queued.cli.journal import failure_logged_as
from queued.cli.options import load_config, named_config
from queued.cli.terminal import complain, counted, say
from queued.config import private
from queued.config.locate import configured_dsn, find_config, find_database
from queued.config.settings import SYSTEM_STATE_DIR, Config, DaemonSettings
from queued.errors import ConfigError, QueuedError
from queued.protocol import control
from queued.system import processes

DEV_STATE_DIR = Path(private.FOLDER_NAME, "state")
# The daemon gives up on handlers that do not load long before this, and then answers.
_RELOAD_TIMEOUT_S = 3600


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
    from queued.store.driver.connection import checked_dsn

    processes.require_kernel_support()
    config = load_config()
    dsn = None
    with suppress(ConfigError):  # only the daemon may be able to read its file
        dsn = configured_dsn(config.path)
    if dsn:
        checked_dsn(dsn)
    supervisor.check(config)
    say(
        f"{config.path} is good: {counted(len(config.handlers), 'handler')}, "
        f"{counted(len(config.queues), 'queue')}, {counted(len(config.schedules), 'schedule')}."
    )


@click.command()
def reload() -> None:
    """Running jobs finish on the old code. If the new is broken, this fails and changes nothing."""
    if "MAINPID" in os.environ:  # as ExecReload; the daemon logs a success itself
        with failure_logged_as("reload.failed"):
            list(_reload_each())
        return
    for answer in _reload_each():
        say(f"Reloaded: {counted(answer['handlers'], 'handler')}.")
        if answer["needs_restart"]:
            complain(f"Restart the daemon to change {', '.join(answer['needs_restart'])}.")


def _reload_each() -> Iterator[dict[str, Any]]:
    config = unreadable = None
    try:
        config = load_config()
    except ConfigError as error:
        unreadable = (
            error  # Let the daemon decide, because its sandbox may show it different files.
        )
    path = config.path if config else find_config(named_config())
    folders = _state_dirs(config) if path else []
    reloaded = False
    for socket in (socket for folder in folders for socket in control.sockets(folder)):
        answer = control.ask(socket, {"reload": str(path)}, _RELOAD_TIMEOUT_S)
        if answer is None or answer.get("other_config"):
            continue
        if "error" in answer:
            raise ConfigError(f"{answer['error']}\nThe daemon keeps its old config and code.")
        reloaded = True
        yield answer
    if not reloaded:
        raise unreadable or QueuedError(
            f"No daemon of {path} answers in {' or '.join(map(str, folders))}: start one, "
            "or run this as the daemon's user or root."
        )


def _state_dirs(config: Config | None) -> list[Path]:
    """The folders to look in. The service's default differs from that of a user's shell."""
    default = DaemonSettings().state_dir
    folders = [config.daemon.state_dir if config else default]
    if "STATE_DIRECTORY" in os.environ:
        folders.append(default)
    elif not config or "state_dir" not in config.daemon.model_fields_set:
        folders.append(SYSTEM_STATE_DIR)
    if os.path.isdir(DEV_STATE_DIR):
        folders.append(DEV_STATE_DIR)
    return list(dict.fromkeys(Path(os.path.realpath(folder)) for folder in folders))
