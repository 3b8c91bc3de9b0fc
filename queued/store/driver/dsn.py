"""Reads a DSN. An error names the part that is wrong, and never text that may be a password."""

from __future__ import annotations

import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from queued.config.files import suggest
from queued.errors import ConfigError

_SECRETS = ("password", "passfile", "sslpassword", "sslkey", "oauth_client_secret")
# SQLAlchemy adds its driver to the scheme, and dj-database-url has schemes of its own.
_OUR_SCHEME = re.compile(r"^(?:postgres(?:ql)?(?:\+\w+)?|pgsql|postgis)://", re.IGNORECASE)
_ANY_SCHEME = re.compile(r"((?:jdbc:)?[A-Za-z][\w+.-]{0,30})://")
_FORMS = "Write it as 'host=HOST dbname=NAME user=USER' or as 'postgresql://USER@HOST/NAME'."
_OTHER_DRIVERS = {"database": "dbname", "ssl": "sslmode", "username": "user", "server": "host"}
# Words of libpq's errors, which cannot be shown because they quote the DSN.
_PROBLEMS = {
    "percent-encoded": "has a '%' that starts no valid escape. In a URL, write '%' as %25.",
    "unexpected spaces": "has a space. In a URL, write it as %20.",
    "unterminated quoted": "has a quote that is not closed.",
    "IPv6": "has a bad IPv6 address. Write it as [::1].",
    "key/value separator": "has a parameter after '?' that is not NAME=VALUE.",
    'missing "="': f"has a word with no '='. Put a value that has spaces in '...'. {_FORMS}",
}


def parse(dsn: str) -> dict[str, Any]:
    """The DSN's options, by libpq's names for them."""
    dsn = _OUR_SCHEME.sub("postgresql://", dsn.strip())
    try:
        return conninfo_to_dict(dsn)
    except (psycopg.Error, ValueError) as error:
        problem = _problem(dsn, str(error))
    raise ConfigError(f"The database DSN {problem}")


def _problem(dsn: str, error: str) -> str:
    if dsn.startswith(("'", '"')):
        return "starts with a quote. Remove the quotes around it."
    if (scheme := _ANY_SCHEME.match(dsn)) and scheme[1] != "postgresql":
        return f'has the scheme "{scheme[1]}". {_FORMS}'
    if unknown := re.match(r'invalid (?:connection option|URI query parameter:) "(.*)"', error):
        return _unknown_option(dsn, unknown[1])
    known = (problem for words, problem in _PROBLEMS.items() if words in error)
    return next(known, f"is malformed. {_FORMS}")


def _unknown_option(dsn: str, name: str) -> str:
    before, found, after = dsn.rpartition(f"{name}=")
    follows_secret = re.search("pass|pwd|secret", before.rpartition("@")[2], re.IGNORECASE)
    if "://" not in before:
        follows_secret = re.search("pass|pwd|secret", before, re.IGNORECASE)
    may_be_in_url_password = "@" in after and "://" in before
    if not found or follows_secret or may_be_in_url_password or not re.fullmatch(r"\w+", name):
        return (
            "has an unknown option, which may be part of the password. In a URL, percent-encode "
            f"the password; otherwise put it in '...'. {_FORMS}"
        )
    if name.lower() in _OTHER_DRIVERS:
        return f'has the unknown option "{name}": write "{_OTHER_DRIVERS[name.lower()]}".'
    options = [option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()]
    return f'has the unknown option "{name}": {suggest(name, options, "remove it.")}'


def without_secrets(dsn: str) -> str:
    """The DSN without its passwords and key files."""
    return make_conninfo(**{k: v for k, v in parse(dsn).items() if k not in _SECRETS})


def _can_be_looked_up(host: str) -> bool:
    """Whether the name is valid IDNA. If not, psycopg raises a bare UnicodeError."""
    try:
        if not host.startswith("/"):
            host.encode("idna")
    except UnicodeError:
        return False
    return True


def checked_dsn(dsn: str) -> dict[str, Any]:
    """Parses the DSN. Raises ConfigError for the mistakes that show without connecting."""
    given = parse(dsn)
    if "@" in str(given.get("host", "")).lstrip("@") or not all(
        port.isdigit() for port in str(given.get("port", "")).split(",") if port
    ):  # the rest of a password would be quoted in libpq's errors
        raise ConfigError(
            "The database DSN has a bad host or port. In a URL, percent-encode any '@' or '/' in "
            "the password."
        )
    if not all(map(_can_be_looked_up, str(given.get("host", "")).split(","))):
        raise ConfigError("The database DSN has a host name with an empty or overlong part.")
    return given
