"""The options of an enqueue, checked first so that a mistake spares the caller's transaction."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any, TypedDict

from queued.errors import InvalidValue
from queued.store.driver.statement import number_array
from queued.values import checked_delay, checked_integer, checked_text

MAX_ID = 2**63 - 1
MAX_PARENTS = 100_000


class Options(TypedDict, total=False):
    max_attempts: int | None  # the total; by default the handler's
    run_at: datetime | None
    delay: timedelta | str | None
    priority: int | None  # higher first
    owner: str | None
    unique_key: str | None  # while a live job of this name has it, that job's id is returned
    serial_key: str | None  # jobs that share it run one at a time, in order
    after: Iterable[int] | None  # starts once these have completed
    connection: Any  # enqueue in this connection's transaction


def checked_time(value: object, what: str) -> datetime:
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise InvalidValue(
            f"{what} must be a datetime with a time zone, such as datetime.now(UTC).", what
        )
    if not datetime(1970, 1, 1, tzinfo=UTC) <= value <= datetime(9000, 1, 1, tzinfo=UTC):
        raise InvalidValue(f"{what} must be between the years 1970 and 9000.", what)
    return value.astimezone(UTC)


def checked_priority(value: object) -> int:
    return checked_integer(value, "priority", -(10**9), 10**9)


def _label(value: object, what: str) -> str:
    text = checked_text(value, what)
    if "\x1f" in text:
        raise InvalidValue(f"{what} must not hold the unit separator (U+001F).", what)
    return text


def _parents(value: object, what: str) -> str:
    if not isinstance(value, Iterable) or isinstance(value, str | bytes):
        raise InvalidValue("after must be a list of job ids.", what)
    ids = list(islice(value, MAX_PARENTS + 1))
    if len(ids) > MAX_PARENTS:
        raise InvalidValue(f"after takes at most {MAX_PARENTS:,} jobs.", what)
    return number_array(int(checked_integer(job_id, what, 1, MAX_ID)) for job_id in ids)


def _interval(value: Any, what: str) -> str:
    """Not days, which vary with the time zone, nor seconds alone: PostgreSQL 14 takes 68 years."""
    hours, rest = divmod(checked_delay(value), timedelta(hours=1))
    return f"{hours} hours {rest.total_seconds():f} seconds"


_AS_TEXT: dict[str, Callable[[Any, str], str]] = {
    "max_attempts": lambda value, what: f"{checked_integer(value, what, 1, 10_000):d}",
    "run_at": lambda value, what: checked_time(value, what).isoformat(),
    "delay": _interval,
    "priority": lambda value, what: f"{checked_priority(value):d}",
    "owner": _label,
    "unique_key": _label,
    "serial_key": _label,
    "after": _parents,
}


def as_text(options: Mapping[str, object]) -> dict[str, str]:
    texts = {}
    for name, value in options.items():
        if name not in Options.__annotations__:
            known = ", ".join(Options.__annotations__)
            raise InvalidValue(f"{name} is not an option of enqueue. These are: {known}.", name)
        if value is not None and name != "connection":
            texts[name] = _AS_TEXT[name](value, name)
    if "run_at" in texts and "delay" in texts:
        raise InvalidValue("Give run_at or delay, not both.", "delay")
    return texts
