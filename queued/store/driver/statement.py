"""What an operation yields. This lets blocking and async callers share each operation."""

from __future__ import annotations

import json
import re
from collections.abc import Generator, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias, TypeVar

from psycopg.sql import Identifier

T = TypeVar("T")
Rows: TypeAlias = Sequence[Sequence[Any]]


class Statement(NamedTuple):
    """SQL that an operation asks its session to run."""

    sql: str  # says `queued.` for the schema, and %(name)s for each parameter
    params: Mapping[str, Any] | None = None
    repeatable: bool = True  # running it twice does no harm
    connection: Any = None  # the caller's own, to run it in their transaction
    timeout_s: float = 60
    frequent: bool = False  # worth preparing, and its plan is the same for any parameters
    is_in_schema: bool = False  # PostgreSQL wrote the SQL, so it names the real schema


class Pause(NamedTuple):
    """A delay that an operation asks its session to wait for."""

    seconds: float


Operation: TypeAlias = Generator[Statement | Pause, Rows, T]


def execute(sql: str, **params: Any) -> Operation[Rows]:
    """An operation of one statement, which returns its rows."""
    return (yield Statement(sql, params or None))


def call(sql: str, **params: Any) -> Operation[Rows]:
    """As `execute`, for a frequent call of one of our functions."""
    return (yield Statement(sql, params, frequent=True))


@lru_cache(maxsize=256)
def in_schema(sql: str, schema: str) -> str:
    """Replaces the prefix `queued.` with the configured schema."""
    return sql.replace("queued.", f"{Identifier(schema).as_string()}.")


@lru_cache(maxsize=256)
def numbered(sql: str) -> tuple[str, list[str]]:
    """The SQL with $1, $2 and so on for its parameters, and their names in that order."""
    names = list(dict.fromkeys(re.findall(r"%\((\w+)\)s", sql)))
    return sql % {name: f"${number}" for number, name in enumerate(names, 1)}, names


def number_array(numbers: Iterable[float]) -> str:
    """An array literal. psycopg's own adapter takes several times as long over a large batch."""
    return "{" + json.dumps(list(numbers))[1:-1] + "}"
