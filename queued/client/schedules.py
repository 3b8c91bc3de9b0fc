"""Each method of `client.schedules`, written once as an operation."""

from __future__ import annotations

from datetime import timedelta

from queued.client.caller import Caller, own, own_tenant
from queued.client.calls import MAX_LIMIT
from queued.client.enqueueing import NO_PAYLOAD
from queued.errors import InvalidValue, ScheduleNotFound, WrongState
from queued.model.options import as_text
from queued.model.schedule import StoredSchedule
from queued.model.values import checked_delay, checked_integer, checked_text, encode
from queued.store.driver.statement import Operation
from queued.store.queue import schedules as store


def put(
    caller: Caller,
    name: str,
    handler: str,
    *,
    cron: str | None = None,
    every: timedelta | str | float | None = None,
    timezone: str = "UTC",
    payload: object = NO_PAYLOAD,
    overlap: bool = False,
    priority: int = 0,
    tenant: str | None = None,
    owner: str | None = None,
) -> Operation[StoredSchedule]:
    """Creates a schedule, or replaces the one with this name and owner, and returns it.

    Give `cron` or `every`. Putting the same times again neither loses nor repeats a slot.
    """
    from queued.config.schedules import checked_schedule  # Other calls do not need pydantic.

    encode(payload)  # Its errors name the place in the payload.
    if isinstance(every, timedelta):
        checked_delay(every, "every")
    schedule = checked_schedule(
        name=_checked_name(name, "name"),
        handler=_checked_name(handler, "handler"),
        cron=cron,
        every=every,
        timezone=timezone,
        payload=payload,
        overlap=overlap,
        priority=priority,
        **as_text({"tenant": own_tenant(caller, tenant)}),
    )
    return (yield from store.put(schedule, _owner(caller, owner)))


def get(caller: Caller, name: str, *, owner: str | None = None) -> Operation[StoredSchedule]:
    """Returns the schedule with this name and owner, or raises ScheduleNotFound."""
    owner = _owner(caller, owner)
    for schedule in (yield from store.find(owner or "", checked_text(name, "name"))):
        return schedule
    raise not_found(name, owner)


def find(
    caller: Caller,
    *,
    owner: str | None = None,
    after: StoredSchedule | None = None,
    limit: int = 1000,
) -> Operation[list[StoredSchedule]]:
    """Returns schedules by owner and name. For the next page, pass the last one as `after`."""
    checked_integer(limit, "limit", 1, MAX_LIMIT)
    if not isinstance(after, StoredSchedule | None):
        raise InvalidValue("after must be the last schedule of the previous page.", "after")
    key = (after.owner or "", after.name) if after else ("", "")
    return (yield from store.find(_owner(caller, owner), after_key=key, limit=limit))


def delete(caller: Caller, name: str, *, owner: str | None = None) -> Operation[bool]:
    """Deletes the schedule, and returns whether there was one. Its jobs stay."""
    return (yield from store.delete(_owner(caller, owner), checked_text(name, "name")))


def run(caller: Caller, name: str, *, owner: str | None = None) -> Operation[int]:
    """Enqueues the schedule's job now, and returns its id. Its slots do not change.

    Raises WrongState if the schedule forbids overlap and one of its jobs is live.
    """
    owner = _owner(caller, owner)
    job_id, is_new = yield from store.run_now(owner, checked_text(name, "name"))
    if job_id is None:
        raise not_found(name, owner)
    if not is_new:
        raise WrongState(
            f'Job {job_id} of the schedule "{name}" is still live, and the schedule forbids '
            "overlap. Wait for that job, or cancel it."
        )
    return job_id


def not_found(name: str, owner: str | None) -> ScheduleNotFound:
    """The error for a schedule that does not exist."""
    if owner:
        return ScheduleNotFound(f'{owner} has no schedule "{name}".')
    return ScheduleNotFound(f'There is no schedule "{name}". If it has an owner, name that too.')


def _owner(caller: Caller, owner: str | None) -> str | None:
    return as_text({"owner": own(caller, owner)}).get("owner")


def _checked_name(value: object, what: str) -> str:
    text = checked_text(value, what)
    if not text.isprintable() or text != text.strip():
        raise InvalidValue(f"{what} must be printable, with no space at either end.", what)
    return text
