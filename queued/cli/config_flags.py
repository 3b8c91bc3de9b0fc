"""The options with which `run`, `dev` and `check` need no config file."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any

import click

from queued.cli.options import load_config, named_config
from queued.config import checks
from queued.config.flags import Flags
from queued.config.load import load
from queued.config.locate import SYSTEM_CONFIG, find_config
from queued.config.settings import MAX_CONCURRENCY, Config
from queued.errors import ConfigError


def config_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options, and passes them to the command as `flags`."""

    @wraps(command)
    def with_flags(
        tasks: tuple[str, ...], celery: str | None, concurrency: int | None, **others: object
    ) -> None:
        command(flags=Flags(tasks, concurrency, celery), **others)

    celery = click.option(
        "--celery", metavar="APP", help="Serve a Celery application's tasks; needs no config."
    )
    tasks = click.option(
        "--tasks", metavar="MODULE", multiple=True, help="Serve its tasks; needs no config."
    )
    concurrency = click.option(
        "--concurrency",
        metavar="N",
        type=click.IntRange(1, MAX_CONCURRENCY),
        help="How many jobs each queue runs at once.",
    )
    return tasks(celery(concurrency(with_flags)))


def project_config() -> Path | None:
    """The config, leaving out the service's unless it is named: its handlers do real work."""
    path = find_config(named_config())
    is_named = named_config() or os.environ.get("QUEUED_CONFIG")
    return None if path == SYSTEM_CONFIG and not is_named else path


def load_with_flags(flags: Flags) -> Config:
    """The config with the options applied, or one that is made of the options alone."""
    for name, check in (("tasks", checks.module_names), ("celery", checks.celery_app)):
        try:
            if value := getattr(flags, name):
                checked: Any = check(value)
                flags = replace(flags, **{name: checked})
        except ValueError as error:
            raise ConfigError(f"--{name}: {error}") from None
    if flags.task_sources:
        return load(project_config() or Path("queued.toml"), flags)
    return load_config(flags)
