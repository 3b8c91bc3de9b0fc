"""Finding the config file and the database. Producers load this, so it stays light."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from queued.config import private
from queued.config.files import TABLES, Mistakes, Table, beside, read_text, read_toml
from queued.errors import ConfigError

OLDEST_POSTGRESQL = 14
SYSTEM_CONFIG = Path("/etc/queued/queued.toml")
DEFAULT_DSN = "dbname=queued"
DEFAULT_SCHEMA = "queued"

# Each key's default and help. The other tables are declared in `settings`, which needs pydantic.
DATABASE_SETTINGS = {
    "dsn": (DEFAULT_DSN, "A libpq connection string or URL."),
    "dsn_file": (None, "A file that holds the DSN, to keep a password out of the config."),
    "schema": (DEFAULT_SCHEMA, "The PostgreSQL schema that holds the queue."),
}
_SCHEMA_NAME = re.compile(r"(?!pg_)[a-z_][a-z0-9_]{0,62}")
_SCHEMA_RULE = (
    "must be up to 63 lower-case letters, digits and underscores, "
    'and cannot start with a digit or "pg_".'
)


@dataclass(frozen=True)
class Database:
    """Where a queue is: its DSN and its schema."""

    dsn: str = field(repr=False)
    schema: str


@dataclass(frozen=True)
class DatabaseTable:
    """What a config's [database] says."""

    dsn: str | None = field(default=None, repr=False)
    dsn_file: Path | None = None
    schema: str = DEFAULT_SCHEMA


#: Returns the queue in the application's own settings. The Django app replaces it.
framework_database: Callable[[], Database | None] = lambda: None  # noqa: E731


def _absolute(path: str | Path) -> Path:
    """Makes a path absolute without resolving symlinks in the working directory.

    A reload then follows a `current` link to the next release.
    """
    with suppress(OSError, KeyError):
        by_shell = os.path.abspath(os.path.join(os.environ["PWD"], path))
        if os.path.samefile(by_shell, path) and os.path.samefile(os.environ["PWD"], "."):
            return Path(by_shell)
    return Path(os.path.abspath(path))


def find_config(explicit: Path | None) -> Path | None:
    """The config file's absolute path, or None if there is none."""
    if named := explicit or os.environ.get("QUEUED_CONFIG"):
        path = _absolute(named)
        try:
            path.stat()
        except OSError as error:
            origin = "--config" if explicit else "$QUEUED_CONFIG"
            raise ConfigError(
                f"{path}: cannot be read ({error.strerror}): check the path in {origin}."
            ) from None
        return path
    for path in (Path("queued.toml"), SYSTEM_CONFIG):
        # A dangling link counts: passing over it could send jobs to another database.
        if os.path.lexists(path):
            return _absolute(path)
    return None


def find_database(
    config: Path | None = None, dsn: str | None = None, schema: str | None = None
) -> Database:
    """Chooses the database to use, without checking that it can be reached."""
    table = DatabaseTable()
    if dsn is None and config is None and (found := framework_database()):
        return Database(found.dsn, _schema_of(table, found.schema if schema is None else schema))
    if dsn is None:
        path = find_config(config)
        table = _read_table(path)
        dsn = _dsn_of(table)
        if not dsn and path and names_django(path):
            from queued.config.django_database import ask_project

            dsn, of_project = ask_project(path)
            schema = of_project if schema is None else schema
        dsn = dsn or _unconfigured_dsn(path)
    return Database(dsn, _schema_of(table, schema))


def names_django(config: Path) -> bool:
    """Whether the config has `daemon.django`. That project's database is then the default."""
    daemon = read_toml(config).get("daemon")
    return isinstance(daemon, dict) and "django" in daemon


def configured_dsn(config: Path | None) -> str | None:
    """The DSN that the environment or the config names, if either does."""
    return _dsn_of(_read_table(find_config(config)))


def configured_schema(config: Path | None) -> str:
    """The schema that `find_database` chooses. It needs no DSN."""
    return _schema_of(_read_table(find_config(config)))


def check_database_table(path: Path, document: Table, mistakes: Mistakes) -> DatabaseTable:
    """Check [database]. No message repeats a value, since any of them may be a password."""
    table = mistakes.table(path, ("database",), document.get("database", {}))
    values: dict[str, str] = {}
    for key, value in mistakes.known(path, ("database",), table, DATABASE_SETTINGS).items():
        if isinstance(value, str) and value.strip() and "\0" not in value:
            values[key] = value.strip()
        else:
            mistakes.add(path, ("database", key), "must be text in quotes, and not empty.")
    if "dsn" in values and "dsn_file" in values:
        mistakes.add(path, ("database",), "has both dsn and dsn_file: keep one.")
    schema = values.get("schema", DEFAULT_SCHEMA)
    if not _SCHEMA_NAME.fullmatch(schema):
        mistakes.add(path, ("database", "schema"), _SCHEMA_RULE)
    dsn_file = beside(path, values["dsn_file"]) if "dsn_file" in values else None
    return DatabaseTable(values.get("dsn"), dsn_file, schema)


def _read_table(path: Path | None) -> DatabaseTable:
    if path is None:
        return DatabaseTable()
    # An application with a DSN of its own need not be allowed to read the daemon's config.
    if path == SYSTEM_CONFIG and _dsn_from_environment() and not os.access(path, os.R_OK):
        return DatabaseTable()
    mistakes = Mistakes()
    # A misspelled [database] must not silently select the default database.
    document = mistakes.known(path, (), read_toml(path), TABLES)
    table = check_database_table(path, document, mistakes)
    mistakes.raise_any()
    return table


def _dsn_from_environment() -> str:
    return os.environ.get("QUEUED_DSN", "").strip()


def _dsn_of(table: DatabaseTable) -> str | None:
    if dsn := _dsn_from_environment() or table.dsn:
        return dsn
    if table.dsn_file:
        return _read_dsn(table.dsn_file)
    credentials = os.environ.get("CREDENTIALS_DIRECTORY")
    if credentials and os.path.exists(credential := Path(credentials, "dsn")):
        return _read_dsn(credential)
    return None


def _schema_of(table: DatabaseTable, schema: str | None = None) -> str:
    origin = "$QUEUED_SCHEMA" if schema is None else "The schema's name"
    if schema is None:
        schema = os.environ.get("QUEUED_SCHEMA") or table.schema
    if not _SCHEMA_NAME.fullmatch(schema):
        raise ConfigError(f"{origin} {_SCHEMA_RULE}")
    return schema


def _read_dsn(path: Path) -> str:
    if dsn := read_text(path).strip():
        return dsn
    raise ConfigError(f"{path}: is empty: put the database's connection string or URL in it.")


def _unconfigured_dsn(config: Path | None) -> str:
    for parent in (Path(), config.parent) if config else (Path(),):
        folder = parent / private.FOLDER_NAME
        if os.path.isdir(folder / private.DATA):
            return private.private_dsn(folder)
    if config:
        return DEFAULT_DSN
    raise ConfigError(
        "No database is configured: set $QUEUED_DSN, write a queued.toml with a [database] dsn, "
        "or run `queued dev` in this folder for a private one."
    )
