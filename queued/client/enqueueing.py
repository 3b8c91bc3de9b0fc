"""The client methods that enqueue, each written once as an operation."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from queued.client.caller import Caller, own, own_tenant
from queued.errors import InvalidValue
from queued.integrations.inheritance import inherit
from queued.model import calling_job
from queued.model.new_job import BatchCheck, NewJob, grouped
from queued.model.options import OPTIONS, Options, as_text
from queued.model.values import checked_text, encode, encode_each
from queued.store.driver.statement import Operation
from queued.store.queue import new_jobs

NO_PAYLOAD: Any = {}


def _calling_job(caller: Caller) -> calling_job.CallingJob:
    """The running job. A caller's own tenant takes the place of the one that it would inherit."""
    job = calling_job.find()
    job.check_running()
    if caller.tenant is None:
        return job
    return job._replace(inherited={**job.inherited, "tenant": caller.tenant})


def enqueue(
    caller: Caller, name: str, payload: object = NO_PAYLOAD, **options: Unpack[Options]
) -> Operation[int]:
    """Stores a job and returns its id."""
    [job_id] = yield from submit(caller, name, [encode(payload)], options)
    return job_id


def enqueue_many(
    caller: Caller, name: str, payloads: Iterable[object], **options: Unpack[Options]
) -> Operation[list[int]]:
    """Stores a job for each payload, all or none, and returns their ids in order."""
    BatchCheck().add(name, encoded := encode_each(payloads), options)
    return (yield from submit(caller, name, encoded, options))


def enqueue_all(
    caller: Caller, jobs: Iterable[NewJob], *, connection: Any = None
) -> Operation[list[int]]:
    """Stores jobs of any names and options, all or none, and returns their ids in order."""
    running = _calling_job(caller)

    def to_text(options: dict[str, Any]) -> dict[str, str]:
        return dict(_confined(caller, as_text(inherit(options, running.inherited))))

    if not (groups := grouped(jobs, to_text, "jobs")):
        return []
    once = calling_job.next_enqueue_key(groups)
    return (yield from new_jobs.submit_all(groups, connection, running.id, once))


def submit(caller: Caller, name: str, encoded: list[str], options: Options) -> Operation[list[int]]:
    """Stores a job for each payload that is already encoded as JSON."""
    texts, from_job = options_here(caller, options)
    group = (checked_text(name, "name"), _confined(caller, texts), encoded)
    once, connection = calling_job.next_enqueue_key([group]), options.get("connection")
    return submit_text(caller, name, encoded, texts, from_job, connection, once=once)


def options_here(caller: Caller, options: Options) -> tuple[dict[str, str], int | None]:
    """Returns the options as text, with those inherited, and the id of the running job, if any."""
    job = _calling_job(caller)
    given = inherit(options, job.inherited)
    given.pop("connection", None)
    return as_text(given) if given else {}, job.id


def submit_text(
    caller: Caller,
    name: str,
    encoded: list[str],
    texts: Mapping[str, str],
    from_job: int | None = None,
    connection: object = None,
    max_pending: int | None = None,
    once: calling_job.EnqueueKey | None = None,
) -> Operation[list[int]]:
    """Like `submit`, for options that `as_text` has converted, perhaps in another process.

    `from_job` is the running job that is enqueuing, if any.
    """
    for option in texts:
        if option not in OPTIONS:
            raise InvalidValue(f"{option} is not an option of enqueue.", option)
    texts = _confined(caller, texts)
    checked_text(name, "name")
    if not encoded:
        return []
    return (
        yield from new_jobs.submit(name, encoded, texts, connection, from_job, max_pending, once)
    )


def _confined(caller: Caller, texts: Mapping[str, str]) -> Mapping[str, str]:
    if caller.owner is None:
        return texts
    owner, tenant = own(caller, texts.get("owner")), own_tenant(caller, texts.get("tenant"))
    return {**texts, **as_text({"owner": owner, "tenant": tenant}), "confined": "true"}
