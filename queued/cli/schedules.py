"""`schedules`."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import click

from queued.cli.options import json_option, load_config, parse_time
from queued.cli.terminal import print_json, say, span
from queued.config.settings import Schedule
from queued.errors import InvalidValue


@dataclass(frozen=True)
class _Outlook:
    name: str
    handler: str
    description: str
    timezone: str
    next_runs: list[datetime]


@click.command()
@click.option("--from", "start", metavar="TIME", help="Runs after '2030-01-31 09:00', not now.")
@click.option("--count", type=click.IntRange(1, 10_000), default=3, help="By default 3 each.")
@json_option
def schedules(start: str | None, count: int, as_json: bool) -> None:
    """It reads only the config. Times are in each schedule's own zone."""
    now = datetime.now(UTC)
    moment = now if start is None else parse_time(start, "--from")
    outlooks = [
        _Outlook(s.name, s.handler, s.describe(), s.timezone, _next_runs(s, moment, count))
        for s in load_config().schedules.values()
    ]
    if as_json:
        print_json(outlooks)
        return
    if not outlooks:
        say("The config has no schedules.")
    for outlook in outlooks:
        say(f"{outlook.name}: runs {outlook.handler} {outlook.description}")
        for run in outlook.next_runs:
            soon = f"  in {span((run - now).total_seconds())}" if start is None else ""
            say(f"    {run:%a %Y-%m-%d %H:%M:%S %Z}{soon}")


def _next_runs(schedule: Schedule, moment: datetime, count: int) -> list[datetime]:
    zone = UTC if schedule.timezone == "UTC" else ZoneInfo(schedule.timezone)
    try:
        return [(moment := schedule.next_after(moment)).astimezone(zone) for _ in range(count)]
    except (OverflowError, ValueError):
        raise InvalidValue(
            "Those runs are outside the calendar: lower --from or --count."
        ) from None
