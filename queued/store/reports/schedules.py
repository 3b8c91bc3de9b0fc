"""The schedules that daemons have registered. Reading them needs no config file."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timedelta

from queued.job import State
from queued.store.driver.statement import Operation, execute


@dataclass(frozen=True, slots=True)
class RegisteredSchedule:
    """A schedule's times and its last job."""

    name: str
    cron: str | None
    every: timedelta | None
    timezone: str
    last_slot: datetime
    last_job_id: int | None
    last_state: State | None  # None once that job is no longer kept


def registered_schedules() -> Operation[list[RegisteredSchedule]]:
    """Lists the schedules that the database knows."""
    # A definition starts with a cron line or an interval, and a zone. Only intervals have colons.
    rows = yield from execute("""
        select name, case when strpos(part[1], ':') = 0 then part[1] end,
            case when strpos(part[1], ':') > 0 then replace(part[1], ',', '')::interval end,
            part[2], last_slot, last_job_id,
            (select state::text from queued.jobs where id = last_job_id)
        from queued.schedule, regexp_match(split_part(definition, '|', 1), '^(.*) (.*)$') part
        order by name""")
    return [
        RegisteredSchedule(name, cron, every, zone, slot, job_id, state and State(state))
        for name, cron, every, zone, slot, job_id, state in rows
    ]
