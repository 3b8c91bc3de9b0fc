"""`reload` and `ping`, which talk to the daemons on this host."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from queued.cli.journal import failure_logged_as
from queued.cli.options import named_config, parse_duration_option
from queued.cli.terminal import counted, print_err, print_out
from queued.config import private, state_dirs
from queued.config.locate import find_config
from queued.errors import ConfigError, QueuedError
from queued.protocol import control

# The daemon gives up on handlers that do not load long before this, and then answers.
RELOAD_TIMEOUT_S = 3600


@click.command()
def reload() -> None:
    """Running jobs finish on the old code. If the new is broken, this fails and changes nothing."""
    if "MAINPID" in os.environ:  # as ExecReload; the daemon logs a success itself
        with failure_logged_as("reload.failed"):
            list(_reload_each())
        return
    for answer in _reload_each():
        print_out(f"Reloaded: {counted(answer['handlers'], 'handler')}.")
        if answer["needs_restart"]:
            print_err(f"Restart the daemon to change {', '.join(answer['needs_restart'])}.")
        for warning in answer.get("misfits", ()):
            print_err(warning)
        for move in answer.get("unpaused", ()):
            print_err(
                "{handler} has moved from the paused queue {old_queue} to {queue}, so its jobs "
                "start again. `queued pause --handler {handler}` holds them.".format(**move)
            )


@click.command()
@click.option(
    "--timeout", metavar="DURATION", default="5s", help="How long to wait; by default 5s."
)
def ping(timeout: str) -> None:
    """It does not connect to the database, so an outage does not fail a liveness probe."""
    timeout_s = max(parse_duration_option(timeout, "--timeout").total_seconds(), 0.001)
    for answer in _ask_each(control.Ping, find_config(named_config()), timeout_s):
        if not isinstance(answer, control.Alive):
            raise QueuedError("The daemon did not answer as expected. See its log.")
        print_out(f"The daemon (pid {answer.pid}) is alive.")


def _reload_each() -> Iterator[dict[str, Any]]:
    # A daemon that was started with --tasks alone goes by the config that its folder would have.
    path = find_config(named_config()) or Path("queued.toml").absolute()
    for answer in _ask_each(control.Reload, path, RELOAD_TIMEOUT_S):
        if isinstance(answer, control.Refused):
            raise ConfigError(f"{answer.message}\nThe daemon keeps its old config and code.")
        if isinstance(answer, control.Reloaded):
            yield answer.report


def _ask_each(
    request: type[control.Ping | control.Reload], config: Path | None, timeout_s: float
) -> Iterator[control.Answer]:
    """The answers of the daemons of `config`, or of all if it is None. There must be one."""
    configured = unreadable = None
    try:
        configured = _configured_state_dir(config)
    except ConfigError as error:
        unreadable = error  # Let the daemon decide, because its sandbox may show it other files.
    folders = _state_dirs(configured)
    answered = False
    for socket in (socket for folder in folders for socket in control.sockets(folder)):
        answer = control.exchange(socket, request(str(config) if config else None), timeout_s)
        if answer is not None and not isinstance(answer, control.OtherConfig):
            answered = True
            yield answer
    if not answered:
        raise unreadable or QueuedError(
            f"No daemon{f' of {config}' if config else ''} answers in "
            f"{' or '.join(map(str, folders))}: start one, "
            "or run this as the daemon's user or root."
        )


def _configured_state_dir(config: Path | None) -> Path | None:
    if config is None or not os.path.lexists(config):
        return None
    from queued.config.load import load  # It is slow to import, and a probe runs often.

    daemon = load(config).daemon
    return daemon.state_dir if "state_dir" in daemon.model_fields_set else None


def _state_dirs(configured: Path | None) -> list[Path]:
    """The folders to look in. The service's default differs from that of a user's shell."""
    folders = [configured or state_dirs.default_state_dir()]
    if "STATE_DIRECTORY" in os.environ:
        folders.append(state_dirs.default_state_dir())
    elif not configured:
        folders.append(state_dirs.SYSTEM_STATE_DIR)
    if os.path.isdir(private.DEV_STATE_DIR):
        folders.append(private.DEV_STATE_DIR)
    return list(dict.fromkeys(Path(os.path.realpath(folder)) for folder in folders))
