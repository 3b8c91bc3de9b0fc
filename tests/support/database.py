import queued
from queued.store.admin.migrate import migrate
from queued.store.driver.session import drive


def install_schema(dsn, schema="queued"):
    with queued.Client(dsn, schema=schema) as client, client.session.connection() as connection:
        return drive(migrate(schema), connection.run)
