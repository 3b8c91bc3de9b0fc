"""Fires due schedules, wherever they were made. Every daemon tries; the row lets one succeed."""

from __future__ import annotations

import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import cache

from queued.config.schedules import stored_times
from queued.config.settings import Schedule
from queued.errors import DatabaseUnavailable, InvalidValue, QueuedError, SchemaError
from queued.logs import log
from queued.store.queue import schedules
from queued.store.queue.schedules import DueSchedule, Firing, Slot
from queued.supervisor.cluster.connection import SupervisorConnection

_MAX_SKIPS_COUNTED = 1000
# Counting a cron line's missed slots takes milliseconds, and the event loop waits meanwhile.
_MAX_PLANNING_S = 0.01
_RETRY_AFTER = timedelta(minutes=1)


async def fire(
    connection: SupervisorConnection, batch: Sequence[DueSchedule], moment: datetime
) -> list[str]:
    """Returns an answer for each schedule that it has dealt with. The others are still due."""
    slots_of = cache(_slots)
    planned: list[tuple[DueSchedule, Slot]] = []
    answers = []
    deadline = time.monotonic() + _MAX_PLANNING_S
    for each in batch:
        try:
            slots = slots_of(each.cron, each.every_s, each.timezone, each.last_slot, moment)
        except InvalidValue as error:
            answers.append(await _postpone(connection, each, error))
        else:
            planned.append((each, Slot(each.owner, each.name, each.last_slot, *slots)))
        if time.monotonic() > deadline:
            break
    return answers + await _enqueue(connection, planned) if planned else answers


def _slots(
    cron: str | None, every_s: float | None, timezone: str, last: datetime, moment: datetime
) -> tuple[datetime, datetime, int]:
    """The latest slot, the next one, and how many were missed between `last` and the latest."""
    times = stored_times(cron, every_s, timezone)
    last = last.astimezone(UTC)
    try:
        if (first := times.next_after(last)) > moment:
            return last, first, 0
        if (second := times.next_after(first)) > moment:
            return first, second, 0
        due = times.last_at_or_before(moment)
        return due, times.next_after(moment), _count_between(times, last, due)
    except (StopIteration, OverflowError):
        raise InvalidValue("The schedule has no further slot.") from None


def _count_between(times: Schedule, after: datetime, before: datetime) -> int:
    if times.every:
        return (before - times.next_after(after)) // times.every
    count = 0
    while count < _MAX_SKIPS_COUNTED and (after := times.next_after(after)) < before:
        count += 1
    return count


async def _enqueue(
    connection: SupervisorConnection, planned: list[tuple[DueSchedule, Slot]]
) -> list[str]:
    try:
        firings = await connection.perform(schedules.fire([slot for _, slot in planned]))
    except (DatabaseUnavailable, SchemaError):
        raise
    except QueuedError as error:
        if len(planned) == 1:
            return [await _postpone(connection, planned[0][0], error)]
        # One schedule has failed the whole statement. Halving the batch finds it.
        half = len(planned) // 2
        first = await _enqueue(connection, planned[:half])
        return first + await _enqueue(connection, planned[half:])
    for firing in firings:
        _log(*planned[firing.place - 1], firing)
    return [firing.answer for firing in firings]


async def _postpone(
    connection: SupervisorConnection, schedule: DueSchedule, error: QueuedError
) -> str:
    log.error("schedule.failed", **_fields(schedule), error=str(error))
    await connection.perform(schedules.postpone(schedule, str(error), _RETRY_AFTER))
    return "failed"


def _fields(schedule: DueSchedule) -> dict[str, str]:
    owner = {"owner": schedule.owner} if schedule.owner else {}
    return {"schedule": schedule.name, "handler": schedule.handler, **owner}


def _log(schedule: DueSchedule, slot: Slot, firing: Firing) -> None:
    fields = _fields(schedule) | {"slot": slot.due.isoformat()}
    if slot.missed:
        log.warning("schedule.skipped", **fields, count=slot.missed, reason="no daemon was there")
    if firing.answer == "overlap":
        reason = f"job {firing.job_id} of an earlier slot is still live"
        log.warning("schedule.skipped", **fields, count=1, reason=reason)
    elif firing.answer == "paused":
        log.info("schedule.paused", **fields)
    elif firing.answer == "fired":
        log.info("schedule.fired", **fields, job_id=firing.job_id)
