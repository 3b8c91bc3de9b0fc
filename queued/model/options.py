"""The options of an enqueue, each declared once.

The client, `job.enqueue`, `queued enqueue`, the HTTP body and the SQL call are all derived from
`JobOptions`. To add an option, declare it there, add it to the SQL functions `store_jobs`,
`submit` and `enqueue`, document it, and give it a case in tests/web/test_enqueue_options.py.

Workers load this module, so it uses only the standard library and runs on Python 3.9. Its
annotations are evaluated at run time, which is why it writes `Optional` and `Union`.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from itertools import islice
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    Optional,
    TypedDict,
    Union,
    get_args,
    get_type_hints,
)

from queued.errors import InvalidValue
from queued.model.meta import checked_meta
from queued.model.values import checked_delay, checked_integer, checked_text

MAX_ID = 2**63 - 1
MAX_PARENTS = 100_000
MAX_PRIORITY = 10**9
RunIf = Literal["all_completed", "any_failed", "all_finished"]
_MIN_TIME = datetime(1970, 1, 1, tzinfo=timezone.utc)
_MAX_TIME = datetime(9000, 1, 1, tzinfo=timezone.utc)
_EXCLUSIVE = (
    ("run_at", "delay"),
    ("expires_at", "expires"),
    ("debounce_key", "unique_key"),
    ("debounce_key", "serial_key"),
    ("debounce_key", "after"),
)


class ValueType(NamedTuple):
    """How one kind of value is checked, and how each interface spells it."""

    to_text: Callable[[Any, str], str]  # checks a value, given the option's name for the error
    sql_type: str  # the text is cast to this
    parsed_as: object  # what the CLI and HTTP read their input as, before `to_text` checks it
    metavar: str  # stands for the value in `queued enqueue --help`
    constraints: Mapping[str, int] = {}  # for the HTTP schema, as arguments of pydantic's Field


class Option(NamedTuple):
    """One option. Its CLI flag is its name with dashes, and its HTTP field is its name."""

    value_type: ValueType
    help: str
    http_note: str = ""  # follows `help` in the OpenAPI schema


def checked_time(value: object, what: str) -> datetime:
    """Returns an aware datetime in UTC, or raises InvalidValue."""
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise InvalidValue(
            f"{what} must be a datetime with a time zone, such as datetime.now(UTC).", what
        )
    if not _MIN_TIME <= value <= _MAX_TIME:
        raise InvalidValue(f"{what} must be between the years 1970 and 9000.", what)
    return value.astimezone(timezone.utc)


def as_moment(value: object) -> Optional[datetime]:
    """The value as a datetime, if it is one or is text such as 2030-01-31T09:00Z."""
    if isinstance(value, str) and value[4:5] == "-":
        with suppress(ValueError):
            return datetime.fromisoformat(value.upper().replace("Z", "+00:00"))
    return value if isinstance(value, datetime) else None


def checked_priority(value: object) -> int:
    """Returns a priority that is in range, or raises InvalidValue."""
    return checked_integer(value, "priority", -MAX_PRIORITY, MAX_PRIORITY)


def _time_text(value: object, what: str) -> str:
    return checked_time(value, what).isoformat()


def _duration_text(value: object, what: str) -> str:
    # A day's length depends on the time zone, and PostgreSQL 14 reads at most 68 years of seconds,
    # so the interval is written in hours and seconds.
    hours, rest = divmod(checked_delay(value, what), timedelta(hours=1))
    return f"{hours} hours {rest.total_seconds():f} seconds"


def _key_text(value: object, what: str) -> str:
    text = checked_text(value, what)
    if "\x1f" in text:
        raise InvalidValue(f"{what} must not hold the unit separator (U+001F).", what)
    return text


def _job_ids_text(value: object, what: str) -> str:
    if not isinstance(value, Iterable) or isinstance(value, (str, bytes)):
        raise InvalidValue(f"{what} must be a list of job ids.", what)
    ids = list(islice(value, MAX_PARENTS + 1))
    if len(ids) > MAX_PARENTS:
        raise InvalidValue(f"{what} takes at most {MAX_PARENTS:,} jobs.", what)
    return "{" + ",".join(f"{checked_integer(each, what, 1, MAX_ID):d}" for each in ids) + "}"


def _meta_text(value: object, _what: str) -> str:
    return json.dumps(checked_meta(value), ensure_ascii=False)


def _run_if_text(value: object, what: str) -> str:
    if not isinstance(value, str) or value not in get_args(RunIf):
        raise InvalidValue(f"{what} must be one of: {', '.join(get_args(RunIf))}.", what)
    return value


def _integer(minimum: int, maximum: int) -> ValueType:
    def to_text(value: object, what: str) -> str:
        return f"{checked_integer(value, what, minimum, maximum):d}"

    return ValueType(to_text, "integer", int, "N", {"ge": minimum, "le": maximum})


_TIME = ValueType(_time_text, "timestamptz", datetime, "TIME")
_DURATION = ValueType(_duration_text, "interval", str, "DURATION")
_KEY = ValueType(_key_text, "text", str, "KEY", {"min_length": 1, "max_length": 200})
_JOB_IDS = ValueType(_job_ids_text, "bigint[]", list[int], "ID,...", {"max_length": MAX_PARENTS})
_META = ValueType(_meta_text, "jsonb", dict[str, str], "KEY=VALUE")


class JobOptions(TypedDict, total=False):
    """The options of one job. None means the default."""

    max_attempts: Annotated[
        Optional[int], Option(_integer(1, 10_000), "Attempts in all; by default the handler's.")
    ]
    run_at: Annotated[
        Optional[datetime], Option(_TIME, "Start no earlier than this, as 2030-01-31T09:00Z.")
    ]
    delay: Annotated[
        Union[timedelta, str, None],
        Option(_DURATION, "Start once this has passed, as 10m.", "Give this or run_at, not both."),
    ]
    priority: Annotated[
        Optional[int],
        Option(_integer(-MAX_PRIORITY, MAX_PRIORITY), "Higher starts first; by default 0."),
    ]
    owner: Annotated[
        Optional[str],
        Option(
            _KEY._replace(metavar="OWNER"),
            "Whose job it is, as user:42.",
            "Only an operator may name another owner.",
        ),
    ]
    unique_key: Annotated[
        Optional[str], Option(_KEY, "If a live job of this name has the key, return that job.")
    ]
    unique_for: Annotated[
        Union[timedelta, str, None],
        Option(_DURATION, "Keep the unique key for this long, as 7d, even if the job completes."),
    ]
    serial_key: Annotated[
        Optional[str], Option(_KEY, "Jobs that share it run one at a time, in order.")
    ]
    after: Annotated[
        Optional[Iterable[int]], Option(_JOB_IDS, "Start once these jobs have completed.")
    ]
    meta: Annotated[
        Optional[Mapping[str, str]],
        Option(_META, "Strings for middleware and logs, as a request id.", "For operators only."),
    ]
    tenant: Annotated[
        Optional[str],
        Option(
            _KEY._replace(metavar="TENANT"),
            "Whose share of the queue it uses; by default its owner's.",
            "For operators only.",
        ),
    ]
    debounce_key: Annotated[
        Optional[str],
        Option(_KEY, "If a job of this name waits with the key, give it this payload and delay."),
    ]
    max_delay: Annotated[
        Union[timedelta, str, None],
        Option(_DURATION, "With a debounce key, the most that enqueues may put the job off."),
    ]
    expires: Annotated[
        Union[timedelta, datetime, str, None],
        Option(_DURATION, "Cancel it if it has not started within this long, as 5m."),
    ]
    expires_at: Annotated[
        Optional[datetime], Option(_TIME, "Cancel it if it has not started by this time.")
    ]
    group_key: Annotated[
        Optional[str], Option(_KEY, "A label by which jobs are counted, cancelled and retried.")
    ]
    run_if: Annotated[
        Optional[RunIf],
        Option(
            ValueType(_run_if_text, "text", str, "CONDITION"),
            "With after: all_completed (the default), any_failed or all_finished.",
        ),
    ]
    queue: Annotated[
        Optional[str],
        Option(
            _KEY._replace(metavar="QUEUE"),
            "The queue to run in; by default its handler's.",
            "For operators only.",
        ),
    ]


class Options(JobOptions, total=False):
    """The keyword arguments of a client's `enqueue` and `enqueue_many`."""

    connection: Any  # Enqueue in this connection's transaction. Only the clients accept it.


#: The options that are sent to PostgreSQL, by name, in the order of their declaration.
OPTIONS: dict[str, Option] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(JobOptions, include_extras=True).items()
}


def as_text(options: Mapping[str, object]) -> dict[str, str]:
    """Checks the options, and returns each that is not None as the text that PostgreSQL reads.

    Checking before anything is sent means that a mistake cannot abort the caller's transaction.
    """
    texts = {}
    for name, value in options.items():
        if name not in Options.__annotations__:
            known = ", ".join(Options.__annotations__)
            raise InvalidValue(f"{name} is not an option of enqueue. These are: {known}.", name)
        if value is None:
            continue
        if name == "connection":
            raise InvalidValue(
                "job.enqueue cannot use a connection. To enqueue in your own transaction, "
                "call Client.enqueue.",
                name,
            )
        if name == "expires" and (moment := as_moment(value)):
            if options.get("expires_at") is not None:
                raise InvalidValue("Give expires or expires_at, not both.", name)
            texts["expires_at"] = _time_text(moment, name)
        else:
            texts[name] = OPTIONS[name].value_type.to_text(value, name)
    for one, other in _EXCLUSIVE:
        if one in texts and other in texts:
            raise InvalidValue(f"Give {one} or {other}, not both.", other)
    if "max_delay" in texts and "debounce_key" not in texts:
        raise InvalidValue("max_delay needs a debounce_key.", "max_delay")
    if "unique_for" in texts and "unique_key" not in texts:
        raise InvalidValue("unique_for needs a unique_key.", "unique_for")
    if "run_if" in texts and "after" not in texts:
        raise InvalidValue("run_if needs after.", "run_if")
    return texts
