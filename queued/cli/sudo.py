"""Under sudo, a command on the service's config runs as the service's user."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from queued.cli.options import name_config, named_config
from queued.errors import ConfigError

_STAY_ROOT = {"dev", "install", "helpers", "completion", "man"}
_NEED_NO_DATABASE = {"call", "check", "reload", "ping"}
_RUN_IN_SANDBOX = {"check", "doctor"}


def drop_root_before(command: click.Command, name: str) -> None:
    """Drops root after the options are parsed, so that the files they name are opened as root."""
    callback: Callable[..., Any] | None = command.callback
    if callback is None or name in _STAY_ROOT:
        return

    def as_the_service(**options: Any) -> Any:
        if os.geteuid() == 0 and not click.get_current_context().invoked_subcommand:
            _drop_root(name)
        return callback(**options)

    command.callback = as_the_service


def _drop_root(name: str) -> None:
    from queued.config.locate import SYSTEM_CONFIG, find_config

    config = None
    with suppress(ConfigError):  # the command itself will report it
        config = find_config(named_config())
    if config and config.is_relative_to(SYSTEM_CONFIG.parent):
        from queued.service.identity import assume

        name_config(config)
        assume(
            config,
            with_database=name not in _NEED_NO_DATABASE,
            with_sandbox=name in _RUN_IN_SANDBOX,
        )
