"""`--tasks` and `--concurrency`, with which `run`, `dev` and `check` need no config file."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

import click

from queued.cli.options import load_config, named_config
from queued.config import checks
from queued.config.load import load
from queued.config.locate import SYSTEM_CONFIG, find_config
from queued.config.settings import MAX_CONCURRENCY, Config, Flags
from queued.errors import ConfigError


def config_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the two options."""
    tasks = click.option(
        "--tasks", metavar="MODULE", multiple=True, help="Serve its tasks; needs no config."
    )
    concurrency = click.option(
        "--concurrency",
        metavar="N",
        type=click.IntRange(1, MAX_CONCURRENCY),
        help="How many jobs each queue runs at once.",
    )
    return tasks(concurrency(command))


def project_config() -> Path | None:
    """The config, leaving out the service's unless it is named: its handlers do real work."""
    path = find_config(named_config())
    is_named = named_config() or os.environ.get("QUEUED_CONFIG")
    return None if path == SYSTEM_CONFIG and not is_named else path


def load_with_flags(tasks: tuple[str, ...], concurrency: int | None) -> Config:
    """The config with the options applied, or one that is made of the options alone."""
    try:
        flags = Flags(checks.module_names(tasks), concurrency)
    except ValueError as error:
        raise ConfigError(f"--tasks: {error}") from None
    return load(project_config() or Path("queued.toml"), flags) if tasks else load_config(flags)
