"""Sends a signal to a job."""

from __future__ import annotations

from typing import Any

from queued.client import calls
from queued.client.caller import Caller
from queued.errors import InvalidValue, WrongState
from queued.model.values import checked_text, encode
from queued.store.driver.statement import Operation, Statement

MAX_DATA_BYTES = 1024 * 1024


def signal(
    caller: Caller, job_id: int, name: str, data: object = None, connection: Any = None
) -> Operation[bool]:
    """Stores a signal for the job, also before it waits for one, and wakes it if it does.

    The first signal of a name counts, and this returns whether it was the first. The signal follows
    the job's retries. It raises WrongState if the job has completed or was cancelled.
    """
    if len((text := encode(data, "data")).encode()) > MAX_DATA_BYTES:
        raise InvalidValue("A signal's data must be JSON of at most 1 MiB.", "data")
    params = {"id": str(calls.checked_id(job_id)), "name": checked_text(name, "name"), "data": text}
    [[answer]] = yield Statement(
        "select queued.submit_signal(%(id)s::text::bigint, %(name)s::text, %(data)s::text,"
        " nullif(%(owner)s::text, ''))",
        {**params, "owner": caller.owner or ""},
        repeatable=False,
        connection=connection,
        frequent=True,
    )
    if answer == "missing":
        raise calls.not_found(job_id)
    if answer in ("completed", "cancelled"):
        raise WrongState(f"Job {job_id} is {answer}, so it takes no more signals.")
    return bool(answer == "first")
