"""`pause` and `resume`."""

from __future__ import annotations

from collections.abc import Callable

import click

from queued.cli.options import connect, load_config
from queued.cli.terminal import print_err, print_out
from queued.client import Client
from queued.errors import ConfigError, InvalidValue
from queued.store.driver.statement import Operation
from queued.store.queue import pauses
from queued.store.queue.pauses import Configured, Kind
from queued.store.reports import tenants

Change = Callable[[str, Kind | None, Configured], Operation[bool]]


def _target_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--tenant", metavar="TENANT", help="This tenant's jobs, of every handler."),
        click.option("--queue", metavar="NAME", help="Only the queue of this name."),
        click.option("--handler", metavar="NAME", help="Only the handler of this name."),
        click.argument("name", required=False),
    ):
        command = option(command)
    return command


@click.command()
@_target_options
def pause(**given: str | None) -> None:
    """NAME is a handler or a queue. Running jobs finish, and new ones are still accepted."""
    client, (name, kind) = connect(), _target(given)
    subject = pauses.subject(name, kind)
    if _apply(client, pauses.pause, name, kind):
        print_out(f"Paused {subject}. Running jobs will finish.")
    else:
        print_out(f"{subject} was paused already.")
    if kind is Kind.TENANT and not client.session.perform(tenants.has_jobs(name)):
        print_err(f'No job has the tenant "{name}" yet. Check its spelling.')


@click.command()
@_target_options
def resume(**given: str | None) -> None:
    """NAME is the handler or the queue that was paused."""
    client, (name, kind) = connect(), _target(given)
    subject = pauses.subject(name, kind)
    changed = _apply(client, pauses.resume, name, kind)
    print_out(f"Resumed {subject}." if changed else f"{subject} was not paused.")
    for left in client.session.perform(pauses.pauses()):
        if left.name == name:
            print_err(f"There is still a pause of {left.subject}: `{left.resume_command}` ends it.")


def _target(given: dict[str, str | None]) -> tuple[str, Kind | None]:
    targets = [
        (name, None if key == "name" else Kind(key))
        for key, name in given.items()
        if name is not None
    ]
    if len(targets) != 1:
        raise click.UsageError("Give one of NAME, --handler, --queue and --tenant.")
    return targets[0]


def _apply(client: Client, change: Change, name: str, kind: Kind | None) -> bool:
    try:
        return client.session.perform(change(name, kind, {}))
    except InvalidValue as unknown:
        # The config is read only now, so that a broken one cannot prevent a pause.
        from queued.supervisor import with_tasks

        try:
            config = with_tasks(load_config())
        except ConfigError:
            raise unknown from None
        configured: Configured = {Kind.HANDLER: config.handlers, Kind.QUEUE: config.queues}
        return client.session.perform(change(name, kind, configured))
