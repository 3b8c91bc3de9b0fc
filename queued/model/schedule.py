"""A schedule, as the database has it."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from queued.model.job import State


@dataclass(frozen=True, slots=True)
class StoredSchedule:
    """A schedule's settings, and what it has done so far.

    `next_slot` is in the past while no daemon runs. `last_job_at` is that job's slot, or the time
    of a manual run, and `last_job_state` is None once it is deleted. `skipped` counts the slots
    that made no job; one outage adds at most 1,000 to a cron schedule's.
    """

    name: str
    owner: str | None
    handler: str | None  # None between an upgrade and the start of a daemon that has the schedule
    cron: str | None
    every: timedelta | None
    timezone: str
    payload: Any
    priority: int
    overlap: bool
    tenant: str | None
    in_config: bool
    next_slot: datetime | None
    last_job_id: int | None
    last_job_at: datetime | None
    last_job_state: State | None
    skipped: int
    last_skipped_at: datetime | None
    problem: str | None  # why daemons cannot fire it
