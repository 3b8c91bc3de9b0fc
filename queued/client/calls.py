"""The client methods that read, await, cancel and retry jobs, each written once."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from math import isnan
from typing import Any, TypeVar

from queued.client.caller import Caller, own
from queued.errors import (
    DatabaseError,
    DatabaseUnavailable,
    InvalidValue,
    JobNotFound,
    WaitTimeout,
    WrongState,
)
from queued.model import calling_job
from queued.model.job import Job, State
from queued.model.options import MAX_ID, checked_priority, checked_time
from queued.model.values import checked_delay, checked_integer, checked_text
from queued.store.driver.statement import Operation, Pause
from queued.store.queue import cancelling, retries
from queued.store.queue import jobs as store
from queued.store.queue.selection import Selection
from queued.store.reports import output as job_output
from queued.store.reports.waiting import visible_waits

T = TypeVar("T")

MAX_LIMIT = 1_000_000  # the most rows that one call can list


def get(caller: Caller, job_id: int) -> Operation[Job]:
    """Returns the job, or raises JobNotFound."""
    if job := (yield from store.read(checked_id(job_id), caller.owner)):
        return job
    raise not_found(job_id)


def output(job_id: int, after: str) -> Operation[job_output.OutputPage]:
    """Returns the job's output after a cursor. The caller checks that an operator is asking."""
    if page := (yield from job_output.read(checked_id(job_id), after)):
        return page
    raise not_found(job_id)


def jobs(
    caller: Caller,
    *,
    state: State | str | None = None,
    name: str | None = None,
    owner: str | None = None,
    tenant: str | None = None,
    group: str | None = None,
    since: datetime | timedelta | str | None = None,
    error: str | None = None,
    cause: str | None = None,
    before: int | None = None,
    limit: int = 50,
) -> Operation[list[Job]]:
    """Returns the newest jobs that match. For the next page, pass the last id as `before`."""
    if caller.owner is not None and (error, cause) != (None, None):
        raise InvalidValue(
            "Only operators can search errors.", "cause" if error is None else "error"
        )
    selection = select(state, name, own(caller, owner), since, error, before, tenant, group, cause)
    checked_integer(limit, "limit", 1, MAX_LIMIT)
    return (yield from store.find(selection, limit, diagnostics=caller.owner is None))


def select(
    state: State | str | None = None,
    name: str | None = None,
    owner: str | None = None,
    since: datetime | timedelta | str | None = None,
    error: str | None = None,
    before: int | None = None,
    tenant: str | None = None,
    group: str | None = None,
    cause: str | None = None,
) -> Selection:
    """Checks a user's filters, and returns them as a Selection."""
    if cause is not None and not re.fullmatch("[0-9a-f]{16}(-[0-9a-f]{8})?", cause):
        raise InvalidValue("cause must be an id that `queued jobs --by-error` shows.", "cause")
    if state is not None and str(state).lower() not in list(State):
        raise InvalidValue(f"state must be one of: {', '.join(State)}.", "state")
    if isinstance(since, str | timedelta):
        since = datetime.now(UTC) - checked_delay(since, "since")
    elif since is not None:
        since = checked_time(since, "since")
    return Selection(
        state=None if state is None else State(state.lower()),
        name=None if name is None else checked_text(name, "name"),
        owner=None if owner is None else checked_text(owner, "owner"),
        tenant=None if tenant is None else checked_text(tenant, "tenant"),
        group=None if group is None else checked_text(group, "group"),
        since=since,
        cause=cause,
        error=None if error is None else checked_text(error, "error", 2000),
        before=None if before is None else checked_integer(before, "before", 1, MAX_ID),
    )


def wait(
    caller: Caller, job_id: int, timeout: float | timedelta | str | None = None
) -> Operation[Job]:
    """Waits until the job is final and returns it, or raises WaitTimeout.

    A number as `timeout` means seconds. The wait continues through a database outage.
    """

    def look() -> Operation[Job | str]:
        state = yield from _state(caller, job_id)
        return (yield from get(caller, job_id)) if state.final else f"Job {job_id} is still {state}"

    if timeout != 0:
        yield from refuse_own_queue(Selection(ids=[checked_id(job_id)], owner=caller.owner))
    return (yield from poll(look, lambda: why_pending(caller, job_id), timeout))


def refuse_own_queue(awaited: Selection) -> Operation[None]:
    """A job that blocked on its own queue would hold a slot that the awaited job may need."""
    if (running := calling_job.find()).id is None:
        return
    lines = yield from store.lines_of(replace(awaited, final=False))
    if lines and running.shares_queue(lines):
        raise WrongState(
            "A job cannot wait for an unfinished job of its own queue, since it would hold a slot "
            "that the other may need. Use job.call or job.gather, which free the slot."
        )


def why_pending(caller: Caller, job_id: int) -> Operation[str]:
    """A sentence on what the job waits for. It is empty unless the job is pending."""
    job = yield from get(caller, job_id)
    if waits := (yield from visible_waits(job)):
        return f"Job {job.id} waits for {', and for '.join(each.description for each in waits)}."
    if job.state is State.PENDING:
        return (
            f'An operator can see why job {job.id}, named "{job.name}", has not started: '
            f"`queued show {job.id}`."
        )
    return ""


def poll(
    look: Callable[[], Operation[T | str]],
    explain: Callable[[], Operation[str]],
    timeout: float | timedelta | str | None,
) -> Operation[T]:
    """Repeats `look` for as long as it returns text, which says what has not finished.

    At the timeout, `explain` says why not.
    """
    timeout = None if timeout is None else _checked_seconds(timeout)
    began = time.monotonic()
    seen: T | str | None = None
    while True:
        try:
            seen = yield from look()
            if not isinstance(seen, str):
                return seen
        except DatabaseUnavailable:
            if seen is None and timeout is None:
                raise  # The database has never answered, so this could wait for ever.
            if timeout is not None and time.monotonic() - began >= timeout:
                raise
        waited = time.monotonic() - began
        if timeout is not None and waited >= timeout:
            cause = ""
            with suppress(DatabaseError, JobNotFound):  # The caller expects the timeout.
                cause = yield from explain()
            raise WaitTimeout(f"{seen} after {timeout:g} s.", cause)
        yield Pause(min(0.002 + waited / 5, 0.25))


def cancel(
    caller: Caller,
    job_id: int,
    by: str | None = None,
    *,
    force: bool = False,
    connection: Any = None,
) -> Operation[Job]:
    """Cancels a pending job, or asks a running one to stop (`force` kills it).

    Returns the job as it is afterwards. A job that has already finished does not change. With
    `connection`, the cancellation takes effect when that connection's transaction commits.
    """
    by = canceller(caller, by, force)
    job = yield from cancelling.cancel(
        checked_id(job_id), caller.owner, by, force=force, connection=connection
    )
    if job is None:
        raise not_found(job_id)
    return job


def canceller(caller: Caller, by: str | None, force: bool) -> str | None:
    """Checks a request to cancel, and returns the name to record."""
    if force and caller.owner is not None:
        raise InvalidValue("Only operators can force a cancellation.", "force")
    return caller.owner if by is None else checked_text(by, "by")


def retry(
    caller: Caller, job_id: int, *, priority: int | None = None, fresh: bool = False
) -> Operation[int]:
    """Runs a failed or cancelled job again as a new job, and returns that job's id.

    The dependants that were cancelled because of it are retried too.
    A second call for the same job returns the same id. The new job keeps the finished steps,
    unless it is `fresh`.
    """
    if priority is not None:
        checked_priority(priority)
    yield from _state(caller, job_id)
    return (yield from retries.retry(job_id, priority, fresh=bool(fresh)))


def _state(caller: Caller, job_id: int) -> Operation[State]:
    state = yield from store.state_of(checked_id(job_id), caller.owner)
    if state is None:
        raise not_found(job_id)
    return state


def _checked_seconds(timeout: object) -> float:
    if isinstance(timeout, str | timedelta):
        return checked_delay(timeout, "timeout").total_seconds()
    if isinstance(timeout, bool) or not isinstance(timeout, int | float) or isnan(timeout):
        raise InvalidValue('timeout must be seconds, a timedelta or a string, as "5m".', "timeout")
    return timeout


def checked_id(job_id: object) -> int:
    if not isinstance(job_id, int) or isinstance(job_id, bool):
        raise InvalidValue(f"A job's id is an integer, not a {type(job_id).__name__}.", "id")
    if not 0 < job_id <= MAX_ID:
        raise JobNotFound("There is no job with that id.")
    return job_id


def not_found(job_id: int) -> JobNotFound:
    return JobNotFound(f"There is no job {job_id}.")
