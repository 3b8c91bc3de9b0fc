"""What a project's settings say about its queue. It needs no tasks framework."""

from __future__ import annotations

import json
import os
import sys
import sysconfig
from functools import lru_cache
from pathlib import Path
from site import getsitepackages, getusersitepackages
from typing import Any

import django
from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections
from django.utils.module_loading import import_string
from psycopg.conninfo import make_conninfo
from psycopg.pq import Conninfo

from queued.config.flags import DJANGO_PATH_VARIABLE, DJANGO_VARIABLE
from queued.config.locate import Database, find_database

APP = "queued.django"
_BACKEND = "queued.django.backend.QueuedBackend"
_KEYWORDS = {
    "NAME": "dbname",
    "USER": "user",
    "PASSWORD": "password",
    "HOST": "host",
    "PORT": "port",
}
_LIBPQ_OPTIONS = frozenset(each.keyword.decode() for each in Conninfo.get_defaults())


def set_up() -> None:
    """`django.setup()`, unless it has run, as it has in a test."""
    if not apps.ready:
        django.setup()


def settings_module() -> str:
    """The settings' name. Under `override_settings`, only the environment has it."""
    return str(settings.SETTINGS_MODULE or os.environ.get("DJANGO_SETTINGS_MODULE", ""))


def package() -> str:
    """The project's own package, which holds its settings."""
    return settings_module().partition(".")[0]


def backends() -> dict[str, Any]:
    """The entries of `TASKS` that use queued."""
    entries = getattr(settings, "TASKS", {})
    return {alias: each for alias, each in entries.items() if _is_ours(each.get("BACKEND", ""))}


@lru_cache
def _is_ours(path: str) -> bool:
    if path == _BACKEND:
        return True
    return any(f"{c.__module__}.{c.__name__}" == _BACKEND for c in import_string(path).__mro__)


def connection() -> Any:
    """Django's connection to the database that holds the queue."""
    return connections[_options().get("database", DEFAULT_DB_ALIAS)]


def database() -> Database | None:
    """The queue in the settings, or None if that database is not PostgreSQL.

    It is read on each call, because a test runner changes the database's name.
    """
    if (wrapper := connection()).vendor != "postgresql":
        return None
    entry = wrapper.settings_dict
    given = {key: value for key, value in entry["OPTIONS"].items() if key in _LIBPQ_OPTIONS}
    given |= {keyword: entry[key] for key, keyword in _KEYWORDS.items() if entry[key]}
    if role := entry["OPTIONS"].get("assume_role"):
        escaped = role.replace("\\", "\\\\").replace(" ", "\\ ")
        given["options"] = f"{given.get('options', '')} -c role={escaped}".strip()
    return find_database(dsn=_dsn(**given), schema=_options().get("schema"))


def required_database() -> Database:
    """`database()`, for what cannot work without it."""
    if found := database():
        return found
    wrapper = connection()
    raise ImproperlyConfigured(
        f"queued needs PostgreSQL, and DATABASES[{wrapper.alias!r}] is {wrapper.display_name}."
    )


def print_database() -> None:
    """Answers `queued.config.django_database`. What the settings print goes to stderr."""
    with open(os.dup(1), "w") as answer:
        os.dup2(2, 1)
        queue = required_database()
        json.dump([queue.dsn, queue.schema], answer)


def is_own(path: str) -> bool:
    """Whether a file or folder is the project's, and not Python's or an installed package's."""
    installed = (sysconfig.get_path("stdlib"), *getsitepackages(), getusersitepackages())
    return not any(map(Path(path).is_relative_to, installed))


def environment() -> dict[str, str]:
    """The variables with which queued's commands serve this project."""
    queue = required_database()
    folders = [os.path.abspath(each) for each in sys.path if os.path.isdir(each or ".")]
    own = [each for each in folders if is_own(each)]
    return {
        "QUEUED_DSN": queue.dsn,
        "QUEUED_SCHEMA": queue.schema,
        DJANGO_VARIABLE: settings_module(),
        DJANGO_PATH_VARIABLE: os.pathsep.join(own),
    }


def _options() -> dict[str, Any]:
    entries = list(backends().values())
    return dict(entries[0].get("OPTIONS", {})) if entries else {}


@lru_cache(maxsize=8)
def _dsn(**given: Any) -> str:
    return make_conninfo(**given)
