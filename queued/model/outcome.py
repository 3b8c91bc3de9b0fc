"""How an attempt ends. Every return, exception and crash becomes one Outcome."""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta
from enum import Enum
from typing import NamedTuple

from queued.errors import InvalidValue
from queued.model.values import checked_delay

UNSTORABLE = "The job ran, but its result could not be stored."
_DEFAULT_WAIT = timedelta(minutes=5)


class Kind(str, Enum):
    """Stored as an attempt's `outcome`."""

    COMPLETED = "completed"
    FAILED = "failed"
    WAITING = "waiting"
    CANCELLED = "cancelled"
    TIMEOUT = "timeout"
    MEMORY = "memory_limit"
    CRASHED = "crashed"  # its process died
    ABANDONED = "abandoned"  # its daemon died, or lost the database for too long
    INTERRUPTED = "interrupted"  # as the last two, but it may not have started or been to blame
    STOPPED = "stopped"  # by a clean stop of the daemon, or for another job's sake
    UNSTARTED = "unstarted"


class Outcome(NamedTuple):
    kind: Kind
    message: str | None = None  # safe to show to an end user
    result: str | None = None  # JSON
    retry: bool = False
    delay_s: float | None = None
    error: str | None = None  # the cause in one line, for operators
    diagnostics: str | None = None
    isolate: bool = False  # It has blocked a shared event loop, so its retry runs alone.
    waits_for: str | None = None  # the step that has suspended the job
    is_final: bool = False  # A timeout that the job set for itself is not retried.
    pause: bool = False  # Its wait also holds back the jobs of its shared limit or its handler.
    failed_step: str | None = None  # the step whose exception has failed the attempt
    failed_step_ms: float | None = None  # how long that step's function ran


class Response(NamedTuple):
    """What `success`, `fail` and `wait` return. A handler returns it to end its attempt."""

    kind: Kind
    message: str | None = None
    data: object = None
    retry: bool = False
    delay: timedelta | None = None
    pause: bool = False


def success(message: str | None = None, data: object = None) -> Response:
    """A plain handler may return this to complete the job, with `data` as its result."""
    return Response(Kind.COMPLETED, message, data)


def fail(
    message: str, retry: bool = True, delay: timedelta | str | None = None, data: object = None
) -> Response:
    """A plain handler may return this instead of raising `Fail`."""
    return Response(Kind.FAILED, message, data, retry, usable_delay(delay))


def wait(
    message: str | None = None,
    delay: timedelta | str = "5m",
    data: object = None,
    *,
    pause: bool = False,
) -> Response:
    """A plain handler may return this instead of raising `Wait`."""
    usable = usable_delay(delay)
    delay = _DEFAULT_WAIT if usable is None else usable
    return Response(Kind.WAITING, message, data, delay=delay, pause=pause)


class EarlyResponse(Exception):
    """Ends the attempt as returning `response` from the handler does."""

    def __init__(self, response: Response) -> None:
        super().__init__(response.message)
        self.response = response


class Fail(EarlyResponse):
    """Raise it to fail the attempt.

    Unless `retry` is false, the job is retried after `delay` or the backoff while attempts remain.
    """

    def __init__(
        self, message: str, retry: bool = True, delay: timedelta | str | None = None
    ) -> None:
        super().__init__(fail(message, retry, delay))


class Wait(EarlyResponse):
    """Raise it to run the job again after `delay`, without using an attempt.

    With `pause`, the other jobs under the handler's shared limit, or else of the handler, wait too.
    """

    def __init__(
        self, message: str | None = None, delay: timedelta | str = "5m", *, pause: bool = False
    ) -> None:
        super().__init__(wait(message, delay, pause=pause))


class Suspended(BaseException):
    """Ends an attempt that has to wait for a sleep, a signal or children. It is not an error.

    The job is suspended whatever the handler then does, so there is no need to catch it.
    """

    def __init__(self, step: str, delay_s: float | None = None) -> None:
        super().__init__(step, delay_s)
        self.step = step
        self.delay_s = delay_s

    def __str__(self) -> str:
        return f"The job waits at the step {self.step!r}."


def members_of(error: object) -> tuple[BaseException, ...]:
    """What an exception group holds, or nothing. Before Python 3.11, groups have no one class."""
    members = getattr(error, "exceptions", None)
    is_group = isinstance(members, tuple) and all(isinstance(e, BaseException) for e in members)
    return members if is_group and members else ()


def is_suspension(error: object) -> bool:
    """Whether it is `Suspended`, or a task group's exception that holds nothing else."""
    if members := members_of(error):
        return all(map(is_suspension, members))
    return isinstance(error, Suspended)


def usable_delay(
    delay: object, check: Callable[[object], timedelta] = checked_delay
) -> timedelta | None:
    """Logs a mistake in a delay and returns None, because raising would fail the job for good."""
    try:
        return None if delay is None else check(delay)
    except InvalidValue as error:
        import logging  # The command line imports this module, and starts sooner without it.

        logging.getLogger("queued.job").warning(
            "The delay %.60r was ignored, and the default applies: %s", delay, error
        )
        return None
