"""`run`, `check` and `reload`."""

from __future__ import annotations

import os
from pathlib import Path

import click

from queued import control
from queued.cli.options import load_config, named_config
from queued.cli.terminal import complain, counted, say
from queued.config import private
from queued.config.locate import find_database
from queued.config.settings import SYSTEM_STATE_DIR, Config
from queued.errors import ConfigError, QueuedError

DEV_STATE_DIR = Path(private.FOLDER_NAME, "state")
# Under systemd's 90 s for ExecReload, so that the message is ours.
_RELOAD_TIMEOUT_S = 85


@click.command()
@click.option("--queue", "queues", metavar="NAME", multiple=True, help="Serve only these queues.")
@click.option("--once", is_flag=True, help="Recover, run all that is due, and exit.")
def run(queues: tuple[str, ...], once: bool) -> None:
    """It creates the schema when there is none. SIGTERM stops it gracefully."""
    from queued import supervisor
    from queued.logs import log

    try:
        config = load_config()
        supervisor.run(config, find_database(named_config()), queues=queues, once=once)
    except Exception as error:
        # The journal files stderr as information, where `journalctl -p err` would miss it.
        if "JOURNAL_STREAM" in os.environ or "NOTIFY_SOCKET" in os.environ:
            foreseen = isinstance(error, QueuedError)
            log.error("daemon.failed", error=str(error), exc_info=not foreseen)
        raise


@click.command()
def check() -> None:
    """It imports every handler and finds every command, and does not connect to the database."""
    from queued import supervisor

    config = load_config()
    supervisor.check(config)
    say(
        f"{config.path} is good: {counted(len(config.handlers), 'handler')}, "
        f"{counted(len(config.queues), 'queue')}, {counted(len(config.schedules), 'schedule')}."
    )


@click.command()
def reload() -> None:
    """Running jobs finish on the old code. If the new is broken, this fails and changes nothing."""
    config = load_config()
    folders = _state_dirs(config)
    reloaded = 0
    for socket in (socket for folder in folders for socket in control.sockets(folder)):
        answer = control.ask(socket, {"reload": str(config.path)}, _RELOAD_TIMEOUT_S)
        if answer is None or answer.get("other_config"):
            continue
        if "error" in answer:
            raise ConfigError(f"{answer['error']}\nThe daemon keeps its old config and code.")
        reloaded += 1
        say(f"Reloaded: {counted(answer['handlers'], 'handler')}.")
        if answer["needs_restart"]:
            complain(f"Restart the daemon to change {', '.join(answer['needs_restart'])}.")
    if not reloaded:
        raise QueuedError(
            f"No daemon of {config.path} answers in {' or '.join(map(str, folders))}: start one, "
            "or run this as the daemon's user or root."
        )


def _state_dirs(config: Config) -> list[Path]:
    """The default differs between the service and the shell of whoever reloads it."""
    folders = [config.daemon.state_dir]
    if "state_dir" not in config.daemon.model_fields_set:
        folders.append(SYSTEM_STATE_DIR)
    if os.path.isdir(DEV_STATE_DIR):
        folders.append(DEV_STATE_DIR)
    return list(dict.fromkeys(Path(os.path.realpath(folder)) for folder in folders))
