import queued
from queued.store.migrate import migrate
from queued.store.session import drive


def install_schema(dsn, schema="queued"):
    with queued.Client(dsn, schema=schema) as client, client.session.connection() as connection:
        return drive(migrate(schema), connection.run)
