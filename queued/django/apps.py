"""Points queued at the database in the settings, and gives that database the queue's schema."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Any

from django.apps import AppConfig
from django.core import checks
from django.db import connections
from django.db.backends.base.base import NO_DB_ALIAS
from django.db.backends.signals import connection_created
from django.db.models.signals import pre_migrate

from queued.client import Client
from queued.config import locate
from queued.django import project
from queued.store.admin import migrate
from queued.store.driver.session import drive
from queued.tasks import clients


class QueuedConfig(AppConfig):  # type: ignore[misc]
    """The app that `"queued.django"` in `INSTALLED_APPS` stands for."""

    name = project.APP
    label = "queued"

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        locate.framework_database = project.database  # Another app's models may make a client.
        self.real_database: locate.Database | None = None  # as it is before a test runner's change

    def ready(self) -> None:
        self.real_database = project.database()
        pre_migrate.connect(_install_schema, sender=self)
        connection_created.connect(_release_database)
        checks.register(_check_driver)


def _install_schema(sender: QueuedConfig, using: str, verbosity: int = 1, **_: object) -> None:
    """It upgrades only a test database, because an upgrade needs the daemons to be stopped."""
    database = project.database()
    if database is None or using != project.connection().alias:
        return
    schema = database.schema
    with Client(database.dsn, schema=schema) as client, client.session.connection() as connection:
        is_new = not drive(migrate.is_installed(schema), connection.run)
        if is_new or database != sender.real_database:
            drive(migrate.migrate(schema), connection.run)
    if is_new and verbosity:
        print(f"Created the queue in the schema {schema}.")


def _release_database(connection: Any, **_: object) -> None:
    """Django connects under this alias to copy or drop a test database, which must be unused."""
    if connection.alias == NO_DB_ALIAS:
        clients.close_shared()


def _check_driver(**_: object) -> list[Any]:
    if find_spec("psycopg2") and any(each.vendor == "postgresql" for each in connections.all()):
        return [
            checks.Warning(
                "psycopg2 is installed, but Django uses psycopg 3, which came with queued.",
                hint="Look at your raw SQL: `IN %s` with a tuple must become `= ANY(%s)` with a "
                "list. Then uninstall psycopg2, or add queued.W001 to SILENCED_SYSTEM_CHECKS.",
                id="queued.W001",
            )
        ]
    return []
