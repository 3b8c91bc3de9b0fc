"""The options that say which jobs are meant."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypedDict, TypeVar, Unpack

import click

from queued.cli.options import parse_past
from queued.client import calls
from queued.model.job import State
from queued.store.queue.selection import Selection

F = TypeVar("F", bound=Callable[..., None])


class FilterFlags(TypedDict):
    state: str | None
    name: str | None
    owner: str | None
    tenant: str | None
    group: str | None
    since: str | None
    error: str | None
    cause: str | None


def filter_options(command: F) -> F:
    for option in (
        click.option("--cause", metavar="ID", help="Its last failure had this cause."),
        click.option("--error", metavar="TEXT", help="Its last error has this, ignoring case."),
        click.option(
            "--since", metavar="WHEN", help="Finished, or else created, since 2h or 2030-01-31."
        ),
        click.option("--group", metavar="KEY", help="With this group key, of any owner."),
        click.option("--tenant", help="Of this tenant."),
        click.option("--owner", help="Of this owner."),
        click.option("--name", metavar="HANDLER", help="Of this handler."),
        click.option("--state", metavar="STATE", help=f"One of {', '.join(State)}."),
    ):
        command = option(command)
    return command


def selected(**filters: Unpack[FilterFlags]) -> Selection:
    since = None if filters["since"] is None else parse_past(filters["since"], "--since")
    return calls.select(
        filters["state"],
        filters["name"],
        filters["owner"],
        since,
        filters["error"],
        cause=filters["cause"],
        tenant=filters["tenant"],
        group=filters["group"],
    )
