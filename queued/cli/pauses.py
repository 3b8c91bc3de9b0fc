"""`pause` and `resume`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import click

from queued.cli.options import connect, load_config, parse_duration_option
from queued.cli.terminal import local_time, print_err, print_out
from queued.client import Client
from queued.errors import ConfigError, InvalidValue
from queued.model.values import checked_text
from queued.store.driver.statement import Operation
from queued.store.queue import pauses
from queued.store.queue.pauses import Configured, Kind
from queued.store.reports import names, tenants


def _target_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--owner", metavar="OWNER", help="Whose schedule it is."),
        click.option("--schedule", metavar="NAME", help="This schedule, which skips its slots."),
        click.option("--limit", metavar="NAME", help="The handlers under this shared limit."),
        click.option("--tenant", metavar="TENANT", help="This tenant's jobs, of every handler."),
        click.option("--queue", metavar="NAME", help="Only the queue of this name."),
        click.option("--handler", metavar="NAME", help="Only the handler of this name."),
        click.argument("name", required=False),
    ):
        command = option(command)
    return command


@click.command()
@_target_options
@click.option("--for", "length", metavar="DURATION", help="End by itself after this long, as 2h.")
def pause(length: str | None, owner: str | None, **given: str | None) -> None:
    """NAME is a handler or a queue. Running jobs finish, and new ones are still accepted.

    If a handler and a queue share NAME, both are paused. A name that matches nothing is refused.
    """
    duration = None if length is None else parse_duration_option(length, "--for")
    if duration is not None and not duration:
        raise InvalidValue("--for must be longer than zero.", "--for")
    client, (name, kind) = connect(), _target(given, owner)
    subject = pauses.subject(name, kind, owner)
    if kind is Kind.TENANT:
        _refuse_other_spelling(client, name)
    changed = _apply(client, partial(pauses.pause, name, kind, owner=owner, duration=duration))
    ends = [
        each.ends_at
        for each in client.session.perform(pauses.pauses())
        if (each.name, each.owner) == (name, owner) and each.overlaps(kind)
    ]
    end = min(filter(None, ends), default=None)
    until = f" until {local_time(end)}" if end else ""
    if not changed:
        stays = f", and stays so{until or ' until it is resumed'}" if duration else ""
        print_out(f"{subject} was paused already{stays}.")
    elif kind is Kind.SCHEDULE:
        print_out(f"Paused {subject}{until}. It skips its slots.")
    else:
        print_out(f"Paused {subject}{until}. Running jobs will finish.")
    if kind is Kind.TENANT and not client.session.perform(tenants.has_jobs(name)):
        print_err(f'No job has the tenant "{name}" yet. Check its spelling.')


@click.command()
@_target_options
def resume(owner: str | None, **given: str | None) -> None:
    """NAME is the handler or the queue that was paused."""
    client, (name, kind) = connect(), _target(given, owner)
    subject = pauses.subject(name, kind, owner)
    changed = _apply(client, partial(pauses.resume, name, kind, owner=owner))
    print_out(f"Resumed {subject}." if changed else f"{subject} was not paused.")
    for left in client.session.perform(pauses.pauses()):
        if (left.name, left.owner) == (name, owner):
            print_err(f"There is still a pause of {left.subject}: `{left.resume_command}` ends it.")


def _target(given: dict[str, str | None], owner: str | None) -> tuple[str, Kind | None]:
    targets = [
        (name, None if key == "name" else Kind(key))
        for key, name in given.items()
        if name is not None
    ]
    if len(targets) != 1:
        raise click.UsageError(
            "Give one of NAME, --handler, --queue, --tenant, --limit and --schedule."
        )
    if owner is not None and targets[0][1] is not Kind.SCHEDULE:
        raise click.UsageError("--owner goes with --schedule.")
    return targets[0]


def _refuse_other_spelling(client: Client, tenant: str) -> None:
    """A tenant need not be known yet, but a name in the wrong case would pause nothing."""
    checked_text(tenant, "tenant")
    if others := client.session.perform(names.other_spellings("tenant", tenant)):
        meant = " or ".join(f'"{each}"' for each in others)
        raise InvalidValue(
            f'Nothing was paused, because no tenant is named exactly "{tenant}". '
            f"Did you mean {meant}?",
            "tenant",
        )


def _apply(client: Client, change: Callable[[Configured], Operation[bool]]) -> bool:
    try:
        return client.session.perform(change({}))
    except InvalidValue as unknown:
        # The config is read only now, so that a broken one cannot prevent a pause.
        from queued.supervisor import with_tasks

        try:
            config = with_tasks(load_config())
        except ConfigError:
            raise unknown from None
        configured: Configured = {
            Kind.HANDLER: config.handlers,
            Kind.QUEUE: config.queues,
            Kind.LIMIT: config.limits,
            Kind.SCHEDULE: config.schedules,
        }
        return client.session.perform(change(configured))
