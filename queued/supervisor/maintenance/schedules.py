"""The tasks that find due schedules, in the config and in the database, and have them fired."""

from __future__ import annotations

import time
from datetime import UTC, datetime, timedelta
from math import inf

from queued.config.settings import Config, Schedule
from queued.logs import log
from queued.store.queue import schedules
from queued.supervisor.cluster.connection import SupervisorConnection
from queued.supervisor.cluster.lease import Lease
from queued.supervisor.maintenance.firing import fire
from queued.supervisor.maintenance.tasks import Task

_SOON = timedelta(seconds=0.1)


def _recheck_interval(config: Config) -> timedelta:
    """How often to look whether another daemon, which has other schedules, has gone."""
    return min(config.daemon.stale_after / 4, timedelta(seconds=15))


class FireRuntimeSchedules(Task):
    """Fires the schedules that were made at run time. The pass's deadlines say when one is due."""

    name = "schedules"
    BATCH_SIZE = 100  # Jobs are claimed between batches, and one takes about 25 ms.

    def __init__(self, lease: Lease) -> None:
        super().__init__()
        self._lease = lease

    async def run(self, connection: SupervisorConnection, now: float) -> bool:
        batch = await connection.perform(schedules.due(self.BATCH_SIZE))
        answers = await fire(connection, batch, self._lease.database_time())
        # "done" alone means that our estimate of the database's clock has not reached the slot.
        progressed = any(answer != "done" for answer in answers)
        return self._did(progressed, more=progressed, now=now)


class FireConfigSchedules(Task):
    """At each slot of the config's schedules, stores the definition and fires it if it rules."""

    name = "schedules"

    def __init__(self, config: Config, lease: Lease) -> None:
        super().__init__()
        self._config = config
        self._database_time = lease.database_time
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
        name, handler = schedule.name, schedule.handler
        defining = schedules.define(schedule, self._config.modified_at, moment)
        standing, last_slot = await connection.perform(defining)
        answers = []
        if standing == "replaced":
            log.warning("schedule.replaced", schedule=name, handler=handler)
        if standing == "superseded":
            self._log_superseded(schedule, schedule.last_at_or_before(moment))
            answers = [standing]
        elif standing != "locked" and schedule.next_after(last_slot.astimezone(UTC)) > moment:
            answers = ["done"]  # It is new, or another daemon has fired the slot.
        elif standing != "locked":
            every_s = schedule.every.total_seconds() if schedule.every else None
            times = (schedule.cron, every_s, schedule.timezone, last_slot)
            due = schedules.DueSchedule("", name, handler, *times)
            answers = await fire(connection, [due], moment)
        self._next[name] = schedule.next_after(moment) if answers else moment + _SOON
        if answers in (["superseded"], ["failed"]):
            # The daemon whose definition rules may be dead, or go before the next slot.
            self._next[name] = min(self._next[name], moment + _recheck_interval(self._config))
        return "fired" in answers

    def _log_superseded(self, schedule: Schedule, slot: datetime) -> None:
        if self._superseded_slots.get(schedule.name) != slot:
            fields = {"schedule": schedule.name, "handler": schedule.handler}
            log.info("schedule.superseded", **fields, slot=slot.isoformat())
        self._superseded_slots[schedule.name] = slot


class MarkRemovedSchedules(Task):
    """Notes which schedules have left the config, so that their absence is not seen as downtime."""

    name = "schedules"

    def __init__(self, config: Config, lease: Lease) -> None:
        super().__init__()
        self._config = config
        self._lease = lease

    async def run(self, connection: SupervisorConnection, now: float) -> bool:
        marking = schedules.mark_removed(self._lease.daemon_id, self._config.schedules)
        others_have_more = await connection.perform(marking)
        # An old daemon that starts later can define one too, so this never stops altogether.
        gap_s = _recheck_interval(self._config).total_seconds() if others_have_more else 300
        self.due_at = now + gap_s
        return False
