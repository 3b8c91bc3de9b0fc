"""Chooses the client for a task. None is made before it is needed."""

from __future__ import annotations

import copy
import os
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Union
from weakref import WeakSet

if TYPE_CHECKING:
    from queued.client import AsyncClient, Client
    from queued.config.locate import Database

AnyClient = Union["Client", "AsyncClient"]
_LOCATING_VARIABLES = ("QUEUED_DSN", "QUEUED_SCHEMA", "QUEUED_CONFIG")
_made: WeakSet[Any] = WeakSet()


def sync_client(given: AnyClient | None) -> Client:
    from queued.client import Client

    return given if isinstance(given, Client) else _like(given, Client)


def async_client(given: AnyClient | None) -> AsyncClient:
    from queued.client import AsyncClient

    return given if isinstance(given, AsyncClient) else _like(given, AsyncClient)


def close_shared() -> None:
    """Closes the connections of the clients that were made here."""
    _shared.cache_clear()
    for client in list(_made):
        client.session.close()


def _like(given: AnyClient | None, kind: Any) -> Any:
    """A client of this kind, with the queue and the owner of the given one or the default one."""
    if given is None:
        from queued.config import locate

        variables = map(os.environ.get, _LOCATING_VARIABLES)
        return _shared(kind, locate.framework_database() or _default_database(*variables))
    client = copy.copy(_shared(kind, given.session.database))
    client.owner, client.tenant = given.owner, given.tenant
    return client


@lru_cache(maxsize=1)
def _default_database(*_variables: str | None) -> Database:
    """It is looked up again when the variables change, as they do between tests."""
    from queued.config.locate import find_database

    return find_database()


@lru_cache(maxsize=8)
def _shared(kind: Any, database: Database) -> Any:
    _made.add(client := kind(database.dsn, schema=database.schema))
    return client
