"""Schedules as operators read them: in words, with their next runs and their pauses."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from datetime import datetime

from queued.config.cron import zone_named
from queued.config.schedules import stored_times
from queued.config.settings import Schedule
from queued.errors import InvalidValue
from queued.model.job import State
from queued.model.schedule import StoredSchedule
from queued.store.queue.pauses import Kind, Paused

Key = tuple[str | None, str]  # a schedule's owner and name
PauseEnds = Mapping[Key, datetime | None]  # None lasts until it is resumed.


@dataclass(frozen=True)
class Entry:
    """One schedule, with the fields of `queued schedules --json`."""

    name: str
    handler: str | None
    description: str
    timezone: str
    next_runs: list[datetime]
    in_config: bool = True
    owner: str | None = None
    tenant: str | None = None
    last_job_id: int | None = None
    last_job_at: datetime | None = None
    last_job_state: State | None = None
    skipped: int = 0
    last_skipped_at: datetime | None = None
    problem: str | None = None
    paused: bool = False
    paused_until: datetime | None = None


def pause_ends(paused: Iterable[Paused]) -> PauseEnds:
    """The end of each schedule's pause."""
    return {(p.owner, p.name): p.ends_at for p in paused if p.kind is Kind.SCHEDULE}


def from_settings(
    schedule: Schedule, moment: datetime, count: int, paused: PauseEnds, owner: str | None = None
) -> Entry:
    """Has the first `count` runs after `moment`. Slots before the end of a pause are skipped."""
    is_paused, end = (owner, schedule.name) in paused, paused.get((owner, schedule.name))
    runs = [] if is_paused and not end else _runs(schedule, max(moment, end or moment), count)
    return Entry(
        schedule.name,
        schedule.handler,
        schedule.describe(),
        schedule.timezone,
        runs,
        tenant=schedule.tenant,
        paused=is_paused,
        paused_until=end,
    )


def from_stored(stored: StoredSchedule, moment: datetime, count: int, paused: PauseEnds) -> Entry:
    """As `from_settings`, with the schedule's history."""
    try:
        times = stored_times(stored.cron, stored.every, stored.timezone)
    except InvalidValue as error:
        stored, key = replace(stored, problem=str(error)), (stored.owner, stored.name)
        entry = Entry(stored.name, None, "at times that cannot be read", "UTC", [])
        entry = replace(entry, paused=key in paused, paused_until=paused.get(key))
    else:
        named = times.model_copy(update={"name": stored.name})
        entry = from_settings(named, moment, count, paused, stored.owner)
    return with_history(replace(entry, handler=stored.handler, tenant=stored.tenant), stored)


def with_history(entry: Entry, stored: StoredSchedule) -> Entry:
    """Adds what only the database knows."""
    in_both = {field.name for field in fields(Entry)} & {field.name for field in fields(stored)}
    names = in_both - {"name", "handler", "timezone", "tenant"}
    return replace(entry, **{name: getattr(stored, name) for name in names})


def _runs(schedule: Schedule, moment: datetime, count: int) -> list[datetime]:
    zone = zone_named(schedule.timezone)
    try:
        return [(moment := schedule.next_after(moment)).astimezone(zone) for _ in range(count)]
    except (OverflowError, ValueError):
        raise InvalidValue(
            "Those runs are outside the calendar: lower --from or --count."
        ) from None
