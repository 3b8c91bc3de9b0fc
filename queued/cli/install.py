"""`install`."""

from __future__ import annotations

import os
from itertools import chain

import click

from queued.cli.options import named_config
from queued.cli.terminal import print_out
from queued.config.locate import SYSTEM_CONFIG
from queued.errors import InvalidValue, QueuedError
from queued.service import install as steps


@click.command()
@click.option("--user", metavar="NAME", help="Run the service as this user, in place of `queued`.")
def install(user: str | None) -> None:
    """It writes the units and a starter config, and on a host with PostgreSQL it makes the role,
    the database and the schema. Run it again after an upgrade: it keeps your config and drop-ins.
    """
    if named_config() not in (None, SYSTEM_CONFIG):
        raise InvalidValue(f"The service's config is {SYSTEM_CONFIG}: leave out --config.")
    if os.geteuid() != 0:
        raise QueuedError("Installing a service takes root: run this with sudo.")
    os.umask(0o022)
    user = user or steps.current_user()
    for change in chain(
        steps.create_user(user),
        steps.write_units(user),
        steps.write_config(),
        steps.create_database(user),
        steps.migrate(user),
    ):
        print_out(change)
    print_out("Start the service, now and at every boot, with `systemctl enable --now queued`.")
