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
        return self._after_batch(progressed, more=progressed, now=now)


class _ConfigTask(Task):
    name = "schedules"

    def __init__(self, config: Config, lease: Lease) -> None:
        super().__init__()
        self._config = config
        self._lease = lease
        # How often to look whether another daemon, which has other schedules, has gone.
        self._recheck_interval = min(config.daemon.stale_after / 4, timedelta(seconds=15))


class FireConfigSchedules(_ConfigTask):
    """At each slot of a config's schedule, stores it and fires it, unless a newer one is stored."""

    def __init__(self, config: Config, lease: Lease) -> None:
        super().__init__(config, lease)
        self._next: dict[str, datetime] = {}
        self._superseded_slots: dict[str, datetime] = {}

    async def run(self, connection: SupervisorConnection, now: float) -> bool:
        fired = False
        for name, schedule in self._config.schedules.items():
            moment = self._lease.database_time()
            if moment >= self._next.get(name, moment):
                fired |= await self._fire(connection, schedule, moment)
        moment = self._lease.database_time()
        # It looks at least once a minute, in case the database's clock is set.
        waits_s = (min((at - moment).total_seconds(), 60) for at in self._next.values())
        self.due_at = time.monotonic() + min(waits_s, default=inf)
        return fired

    async def _fire(
        self, connection: SupervisorConnection, schedule: Schedule, moment: datetime
    ) -> bool:
        name, handler = schedule.name, schedule.handler
        defining = schedules.define(schedule, self._config.modified_at, moment)
        answer, last_slot = await connection.perform(defining)
        if answer == "replaced":
            log.warning("schedule.replaced", schedule=name, handler=handler)
        if answer == "superseded":
            self._log_superseded(schedule, schedule.last_at_or_before(moment))
        elif answer != "locked" and schedule.next_after(last_slot.astimezone(UTC)) <= moment:
            every_s = schedule.every.total_seconds() if schedule.every else None
            times = (schedule.cron, every_s, schedule.timezone, last_slot)
            due = schedules.DueSchedule("", name, handler, *times)
            answers = await fire(connection, [due], moment)
            answer = answers[0] if answers else "locked"  # With no answer, it is still due.
        self._next[name] = moment + _SOON if answer == "locked" else schedule.next_after(moment)
        if answer in ("superseded", "failed"):
            # The daemon with the newer definition may be dead, or stop before the next slot.
            self._next[name] = min(self._next[name], moment + self._recheck_interval)
        return answer == "fired"

    def _log_superseded(self, schedule: Schedule, slot: datetime) -> None:
        if self._superseded_slots.get(schedule.name) != slot:
            fields = {"schedule": schedule.name, "handler": schedule.handler}
            log.info("schedule.superseded", **fields, slot=slot.isoformat())
        self._superseded_slots[schedule.name] = slot


class MarkRemovedSchedules(_ConfigTask):
    """Notes which schedules have left the config, so that their absence is not seen as downtime."""

    async def run(self, connection: SupervisorConnection, now: float) -> bool:
        marking = schedules.mark_removed(self._lease.daemon_id, self._config.schedules)
        others_have_more = await connection.perform(marking)
        # An old daemon that starts later can define one too, so this never stops altogether.
        gap_s = self._recheck_interval.total_seconds() if others_have_more else 300
        self.due_at = now + gap_s
        return False
