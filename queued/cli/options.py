"""The options that commands share, and the client that `--config` selects."""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

import click

from queued.errors import ConfigError, InvalidValue
from queued.model.units import with_unit
from queued.model.values import checked_delay

if TYPE_CHECKING:
    from pathlib import Path

    from queued.client import Client
    from queued.config.flags import Flags
    from queued.config.settings import Config

_CONFIG = "queued.config"


def _remember_config(ctx: click.Context, _: click.Parameter, path: str | None) -> None:
    if path is not None:
        ctx.meta[_CONFIG] = path


config_option = click.option(
    "--config",
    metavar="FILE",
    type=click.Path(readable=False),
    expose_value=False,
    callback=_remember_config,
    help="By default $QUEUED_CONFIG, ./queued.toml, then /etc/queued/queued.toml.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def named_config() -> Path | None:
    """The value of `--config`, whether it came before or after the command."""
    from pathlib import Path

    path = click.get_current_context().meta.get(_CONFIG)
    return None if path is None else Path(path)


def name_config(path: Path) -> None:
    click.get_current_context().meta[_CONFIG] = path


def load_config(flags: Flags | None = None) -> Config:
    from pathlib import Path

    from queued.config.flags import Flags
    from queued.config.load import load
    from queued.config.locate import SYSTEM_CONFIG, find_config

    path = find_config(named_config())
    if path is None and Flags().django:  # `manage.py queued` needs no file.
        path = Path("queued.toml")
    if path is None:
        raise ConfigError(
            f"There is no config: write ./queued.toml or {SYSTEM_CONFIG}, or name one with "
            "--config. `queued run --tasks MODULE` needs none. For a demo, run `queued dev`."
        )
    return load(path, flags)


def connect() -> Client:
    """A client that is closed when the command ends."""
    from queued.client import Client

    return click.get_current_context().with_resource(Client(config=named_config()))


def parse_time(text: str, option: str) -> datetime:
    """An ISO 8601 time. Without an offset it is local, like the times that commands print."""
    try:
        return datetime.fromisoformat(text.strip()).astimezone(UTC)
    except (ValueError, OverflowError):
        raise InvalidValue(
            f"{option}: {text[:100]!r} is not a time: write '2030-01-31 09:00' for local time, or "
            "'2030-01-31T09:00Z'."
        ) from None


def parse_duration_option(text: str, option: str) -> timedelta:
    """A duration. As in the config, a bare number is a number of seconds."""
    return checked_delay(with_unit(text), option)


def parse_past(text: str, option: str) -> datetime:
    """A time, or a duration that long ago."""
    if re.match(r"[0-9]{4}(-|[0-9]*$)", text.strip()):  # "2030" is not meant as seconds.
        return parse_time(text, option)
    return max(
        datetime.now(UTC) - parse_duration_option(text, option), datetime(1970, 1, 1, tzinfo=UTC)
    )
