"""Reschedules a pending job."""

from __future__ import annotations

from datetime import datetime, timedelta

from queued.client import calls
from queued.client.caller import Caller
from queued.model.job import Job
from queued.model.options import as_text
from queued.store.driver.statement import Operation
from queued.store.queue import rescheduling


def reschedule(
    caller: Caller,
    job_id: int,
    *,
    delay: timedelta | str | None = None,
    run_at: datetime | None = None,
    priority: int | None = None,
) -> Operation[Job]:
    """Changes the time or the priority of a pending job, also one in a backoff or a sleep.

    `delay="0s"` makes it due now. The call follows the job's retries, and returns the job that it
    has changed. It raises WrongState if that job is not pending, or cannot take the time.
    """
    texts = as_text({"delay": delay, "run_at": run_at, "priority": priority})
    latest = yield from rescheduling.reschedule(calls.checked_id(job_id), texts, caller.owner)
    if latest is None:
        raise calls.not_found(job_id)
    return (yield from calls.get(caller, latest))
