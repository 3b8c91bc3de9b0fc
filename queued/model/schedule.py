"""A schedule, as the database has it."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from queued.model.job import State


@dataclass(frozen=True, slots=True)
class StoredSchedule:
    """A schedule's settings, and what it has done so far."""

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
    next_slot: datetime | None  # It is in the past while no daemon is there to fire it.
    last_job_id: int | None
    last_job_at: datetime | None  # that job's slot, or when it was run by hand
    last_job_state: State | None  # None once that job is no longer kept
    skipped: int  # how many slots have made no job
    last_skipped_at: datetime | None
    problem: str | None  # why daemons cannot fire it
