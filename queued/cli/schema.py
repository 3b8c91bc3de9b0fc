"""`migrate` and `grant`."""

from __future__ import annotations

import os

import click

from queued.cli.options import connect, named_config
from queued.cli.terminal import print_err, print_out
from queued.config.locate import find_config, find_database
from queued.model.values import checked_text
from queued.store.admin import grants
from queued.store.admin import migrate as migrations
from queued.store.driver.session import drive


@click.command()
@click.option("--sql", is_flag=True, help="Print the SQL that creates it, and connect to nothing.")
def migrate(sql: bool) -> None:
    """It is safe to run again, and from several hosts at once."""
    if sql:
        has_config = find_config(named_config()) or os.environ.get("QUEUED_DSN")
        database = find_database(named_config(), dsn=None if has_config else "")
        click.echo(migrations.script(database.schema), nl=False)
        return
    session = connect().session
    schema = session.database.schema
    with session.connection() as connection:
        is_latest = drive(migrations.version(schema), connection.run) == migrations.LATEST
        damage = drive(migrations.repairs(), connection.run) if is_latest else []
        was_current = is_latest and drive(migrations.is_up_to_date(), connection.run)
        drive(migrations.migrate(schema, print_err), connection.run)
    for phrase in damage:
        print_out(f"Repaired: {phrase}.")
    done = "is up to date," if was_current else "is now"
    print_out(f"The schema {schema} {done} at version {migrations.LATEST}.")


@click.command()
@click.argument("role")
def grant(role: str) -> None:
    """ROLE can then enqueue, read, signal, reschedule and cancel any job, and manage the schedules
    that are made at run time. It sees payloads and results, but no diagnostics.
    """
    connect().session.perform(grants.grant(checked_text(role, "The role's name", 63)))
    print_out(f"{role} can now enqueue, read and cancel jobs.")
