"""`pause` and `resume`."""

from __future__ import annotations

from collections.abc import Callable, Collection

import click

from queued.cli.options import connect, load_config
from queued.cli.terminal import say
from queued.errors import ConfigError, InvalidValue
from queued.store.driver.statement import Operation
from queued.store.queue import pauses


@click.command()
@click.argument("name")
def pause(name: str) -> None:
    """Running jobs finish, and new ones are still accepted."""
    changed = _apply(pauses.pause, name)
    say(f"Paused {name}. Running jobs will finish." if changed else f"{name} was paused already.")


@click.command()
@click.argument("name")
def resume(name: str) -> None:
    """NAME is the handler or the queue that was paused."""
    say(f"Resumed {name}." if _apply(pauses.resume, name) else f"{name} was not paused.")


def _apply(change: Callable[[str, Collection[str]], Operation[bool]], name: str) -> bool:
    session = connect().session
    try:
        return session.perform(change(name, ()))
    except InvalidValue as unknown:
        # The config is read only now, so that a broken one cannot prevent a pause.
        from queued.supervisor import with_tasks

        try:
            config = with_tasks(load_config())
        except ConfigError:
            raise unknown from None
        return session.perform(change(name, [*config.handlers, *config.queues]))
