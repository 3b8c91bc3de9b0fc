"""Chooses the client for a task. None is made before it is needed."""

from __future__ import annotations

import copy
import os
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Union

if TYPE_CHECKING:
    from queued.client import AsyncClient, Client
    from queued.config.locate import Database

AnyClient = Union["Client", "AsyncClient"]
_LOCATING_VARIABLES = ("QUEUED_DSN", "QUEUED_SCHEMA", "QUEUED_CONFIG")


def sync_client(given: AnyClient | None) -> Client:
    from queued.client import Client

    return given if isinstance(given, Client) else _like(given, Client)


def async_client(given: AnyClient | None) -> AsyncClient:
    from queued.client import AsyncClient

    return given if isinstance(given, AsyncClient) else _like(given, AsyncClient)


def _like(given: AnyClient | None, kind: Any) -> Any:
    """A client of this kind, with the queue and the owner of the given one or the default one."""
    if given is None:
        return _shared(kind, _default_database(*map(os.environ.get, _LOCATING_VARIABLES)))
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
    return kind(database.dsn, schema=database.schema)
