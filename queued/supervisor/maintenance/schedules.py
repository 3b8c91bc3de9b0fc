"""Enqueues the slots of schedules. Every daemon tries; the schedule's row lets one succeed."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from math import inf

from queued.config.settings import Config, Schedule
from queued.logs import log
from queued.store.queue import maintenance
from queued.supervisor.cluster.connection import SupervisorConnection
from queued.supervisor.maintenance.tasks import Task
from queued.values import encode

_MAX_SKIPS_COUNTED = 1000


def definition(schedule: Schedule) -> str:
    times = f"{schedule.cron or schedule.every} {schedule.timezone}"
    rest = encode([schedule.handler, schedule.payload, schedule.priority, schedule.overlap])
    return f"{times}|{hashlib.sha256(rest.encode()).hexdigest()[:16]}"


class FireSchedules(Task):
    name = "schedules"

    def __init__(self, config: Config, database_time: Callable[[], datetime]) -> None:
        super().__init__()
        self._config = config
        self._database_time = database_time
        self._next: dict[str, datetime] = {}
        self._superseded_slots: dict[str, datetime] = {}

    async def run(self, connection: SupervisorConnection, now: float) -> bool:
        fired = False
        for name, schedule in self._config.schedules.items():
            moment = self._database_time()
            if moment >= self._next.get(name, moment):
                fired |= await self._fire(connection, schedule, moment)
        soonest = min(self._next.values(), default=None)
        # At least once a minute, in case the database's clock is set.
        wait_s = min((soonest - self._database_time()).total_seconds(), 60) if soonest else inf
        self.due_at = time.monotonic() + wait_s
        return fired

    async def _fire(
        self, connection: SupervisorConnection, schedule: Schedule, moment: datetime
    ) -> bool:
        due = schedule.last_at_or_before(moment)
        slot = maintenance.Slot(
            schedule.name,
            definition(schedule),
            self._config.modified_at,
            due,
            schedule.handler,
            encode(schedule.payload),
            schedule.priority,
            schedule.overlap,
        )
        firing = await connection.perform(maintenance.fire(slot))
        early = firing.answer == "early"
        self._next[schedule.name] = (
            moment + timedelta(seconds=0.1) if early else schedule.next_after(moment)
        )
        fields = {"schedule": schedule.name, "handler": schedule.handler, "slot": due.isoformat()}
        if firing.answer == "overlap":
            reason = f"job {firing.job_id} of an earlier slot is still live"
            log.warning("schedule.skipped", **fields, count=1, reason=reason)
        elif firing.answer == "superseded":
            # The daemon whose definition rules may be dead, or go before the next slot.
            again = moment + min(self._config.daemon.stale_after / 4, timedelta(seconds=15))
            self._next[schedule.name] = min(self._next[schedule.name], again)
            if self._superseded_slots.get(schedule.name) != due:
                log.info("schedule.superseded", **fields)
            self._superseded_slots[schedule.name] = due
        elif firing.answer == "fired":
            if missed := _slots_between(schedule, firing.previous_slot, due):
                log.warning(
                    "schedule.skipped", **fields, count=missed, reason="no daemon was there"
                )
            log.info("schedule.fired", **fields, job_id=firing.job_id)
        return firing.answer == "fired"


def _slots_between(schedule: Schedule, after: datetime, before: datetime) -> int:
    count = 0
    while count < _MAX_SKIPS_COUNTED and (after := schedule.next_after(after)) < before:
        count += 1
    return count
