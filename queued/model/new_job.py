"""Jobs that are not stored yet."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Generic, NamedTuple

from queued.errors import InvalidValue
from queued.model.options import JobOptions, as_text
from queued.model.results import value_of
from queued.model.values import MAX_CHARACTERS_A_CALL, TOO_MUCH_FOR_A_CALL, checked_text, encode

if TYPE_CHECKING:
    from typing import Unpack

    from typing_extensions import TypeVar

    T_co = TypeVar("T_co", covariant=True, default=Any)
else:  # A worker may lack typing_extensions, and only type checkers need the default.
    from typing import TypeVar

    T_co = TypeVar("T_co", covariant=True)


class NewJob(Generic[T_co]):
    """One job for `enqueue_all`, `job.call` or `job.gather`. It takes what `enqueue` takes, and
    checks it at once. A task's `prepare` makes one that knows the type of its result.
    """

    def __init__(self, name: str, payload: object = {}, **options: Unpack[JobOptions]) -> None:
        for option in ("connection", "client"):
            if options.get(option) is not None:
                raise InvalidValue(
                    f"A prepared job has no {option} of its own: "
                    "call client.enqueue_all(jobs, connection=...).",
                    option,
                )
        self.name = checked_text(name, "name")
        self.encoded = encode(payload)
        self.options = checked_options(options)
        self.decode: Callable[[str | None], T_co] = value_of

    @property
    def payload(self) -> Any:
        """The payload, as it will be stored."""
        return json.loads(self.encoded)

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        return f"NewJob({self.name!r}, {self.payload!r}{options})"


def checked_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a checked copy that can be used many times, even if `after` is an iterator."""
    kept = {k: list(v) if isinstance(v, Iterator) else v for k, v in options.items()}
    as_text({**kept, "connection": None})
    return kept


class JobGroup(NamedTuple):
    """Jobs that differ only in their payloads. The options are text."""

    name: str
    options: dict[str, str]
    payloads: list[str]


def each_new_job(jobs: Iterable[NewJob[Any]], what: str) -> Iterator[NewJob[Any]]:
    """The jobs of the argument named `what`, or InvalidValue if it holds anything else."""
    if not isinstance(jobs, Iterable):
        raise InvalidValue(f"{what} must be a list of queued.NewJob.", what)
    for position, job in enumerate(jobs):
        if not isinstance(job, NewJob):
            raise InvalidValue(
                f"{what}[{position}] is a {type(job).__name__}: "
                "pass a queued.NewJob, or what a task's prepare() returns.",
                what,
            )
        yield job


def grouped(
    jobs: Iterable[NewJob[Any]], to_text: Callable[[dict[str, Any]], dict[str, str]], what: str
) -> list[JobGroup]:
    """Checks the jobs of one call, and puts those that follow each other alike in one group."""
    groups: list[JobGroup] = []
    characters = 0
    batch = BatchCheck()
    options: dict[str, Any] | None = None
    for job in each_new_job(jobs, what):
        if job.options != options:
            options, texts = job.options, to_text(job.options)
        batch.add(job.name, [job.encoded], texts)
        if groups and groups[-1][:2] == (job.name, texts) and "unique_key" not in texts:
            groups[-1].payloads.append(job.encoded)
        else:
            groups.append(JobGroup(job.name, texts, [job.encoded]))
            characters += sum(map(len, texts.values()))
        if (characters := characters + len(job.encoded) + 16) > MAX_CHARACTERS_A_CALL:
            raise InvalidValue(TOO_MUCH_FOR_A_CALL, what)
    return groups


class BatchCheck:
    """Refuses one call's jobs if a unique key would keep one payload and drop a different one."""

    def __init__(self) -> None:
        self._first_payloads: dict[tuple[str, str], str] = {}

    def add(self, name: str, encoded: Iterable[str], options: Mapping[str, Any]) -> None:
        """Takes the call's next payloads, as JSON. They share this name and these options."""
        if (key := options.get("unique_key")) is None:
            return
        holder = (checked_text(name, "name"), checked_text(key, "unique_key"))
        for payload in encoded:
            first = self._first_payloads.setdefault(holder, payload)
            if not is_same_json(payload, first):
                raise InvalidValue(
                    f"The unique_key {key!r} is given to different payloads of {name!r}, and only "
                    "one job can have it. Give each payload its own key. Nothing was stored.",
                    "unique_key",
                )


def is_same_json(one: str, other: str) -> bool:
    """Whether two JSON texts have the same value. The order of an object's keys does not count."""
    return one == other or _with_sorted_keys(one) == _with_sorted_keys(other)


def _with_sorted_keys(encoded: str) -> str:
    return json.dumps(json.loads(encoded), sort_keys=True)
