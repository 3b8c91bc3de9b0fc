"""`schedules`, which lists them, and `schedules add`, `remove` and `run`."""

from __future__ import annotations

import json
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import click

from queued.cli import schedule_list
from queued.cli.options import connect, json_option, load_config, parse_time
from queued.cli.terminal import print_json, print_out
from queued.cli.unserved import warn_if_unserved
from queued.client.json_text import encoded
from queued.client.schedules import not_found
from queued.config.settings import Config
from queued.errors import ConfigError, InvalidValue, ScheduleNotFound
from queued.store.queue.schedules import define
from queued.store.reports.schedule_entries import from_stored

_owner_option = click.option("--owner", metavar="OWNER", help="Whose schedule it is.")


@click.group(invoke_without_command=True)
@click.option("--from", "start", metavar="TIME", help="Runs after '2030-01-31 09:00', not now.")
@click.option("--count", type=click.IntRange(1, 10_000), default=3, help="By default 3 each.")
@click.option("--owner", metavar="OWNER", help="Only this owner's schedules.")
@click.option(
    "--limit",
    type=click.IntRange(1, 999_999),
    default=100,
    help="At most this many of those made at run time; by default 100.",
)
@json_option
def schedules(start: str | None, count: int, owner: str | None, limit: int, as_json: bool) -> None:
    """Times are in each schedule's own zone. Without a database, it shows the config's."""
    if click.get_current_context().invoked_subcommand:
        return
    moment = datetime.now(UTC) if start is None else parse_time(start, "--from")
    entries = schedule_list.gather(owner, limit, moment, count)
    if as_json:
        print_json(entries)
    else:
        schedule_list.show(entries, is_from_now=start is None)


@schedules.command()
@click.argument("name")
@click.argument("handler")
@click.argument("payload", default="{}")
@click.option("--cron", metavar="LINE", help="Five fields, as '30 2 * * *', or @daily.")
@click.option("--every", metavar="DURATION", help="In place of --cron, an interval, as 15m.")
@click.option("--timezone", metavar="ZONE", default="UTC", help="The zone of --cron.")
@click.option("--overlap", is_flag=True, help="Fire even while the last run is still live.")
@click.option("--priority", metavar="N", type=int, default=0, help="Higher starts first.")
@click.option("--tenant", metavar="TENANT", help="Whose share its jobs use.")
@_owner_option
def add(name: str, handler: str, payload: str, **settings: Any) -> None:
    """Create a schedule in the database, or replace the one of this name."""
    if settings["owner"] is None and _config_with(name):  # No daemon may have stored it yet.
        raise InvalidValue(f'"{name}" is a schedule in the config: change it there.', "name")
    value = json.loads(encoded(payload))
    client = connect()
    stored = client.schedules.put(name, handler, payload=value, **settings)
    schedule_list.show([from_stored(stored, datetime.now(UTC), 3, {})], is_from_now=True)
    warn_if_unserved(client, handler)


@schedules.command()
@click.argument("name")
@_owner_option
def remove(name: str, owner: str | None) -> None:
    """Delete a schedule that was made at run time. Its jobs stay."""
    if not connect().schedules.delete(name, owner=owner):
        if owner is None and _config_with(name):
            raise InvalidValue(f'"{name}" is a schedule in the config: remove it there.', "name")
        raise not_found(name, owner)
    print_out(f"Removed {name}.")


@schedules.command()
@click.argument("name")
@_owner_option
def run(name: str, owner: str | None) -> None:
    """Enqueue a schedule's job now, and print its id. Its slots do not change."""
    client = connect()
    try:
        job_id = client.schedules.run(name, owner=owner)
    except ScheduleNotFound:
        if owner is not None or not (config := _config_with(name)):
            raise
        # No daemon has stored it yet.
        schedule = config.schedules[name]
        client.session.perform(define(schedule, config.modified_at, datetime.now(UTC)))
        job_id = client.schedules.run(name)
    print_out(str(job_id))


def _config_with(name: str) -> Config | None:
    with suppress(ConfigError):
        if name in (config := load_config()).schedules:
            return config
    return None
