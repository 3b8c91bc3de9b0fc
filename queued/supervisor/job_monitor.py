"""Carries the status of claimed jobs to the database, and cancellations the other way."""

from __future__ import annotations

import time

from queued.errors import QueuedError
from queued.store.queue import claims, pauses
from queued.supervisor.cluster.connection import SupervisorConnection
from queued.supervisor.dispatcher import Dispatcher
from queued.supervisor.events import StatusChecked

_INTERVAL_S = 0.4


async def monitor_jobs(dispatcher: Dispatcher, connection: SupervisorConnection) -> None:
    while True:
        await dispatcher.status_wakeup.sleep(_INTERVAL_S)
        await connection.available()
        if not (checks := dispatcher.slots.status_checks(time.monotonic())):
            continue
        updates = [
            claims.StatusUpdate(
                id=check.job_ids[0],
                claim=check.token,
                started=status.started,
                running_s=status.running_s,
                **status.progress._asdict(),
            )
            for check in checks
            if (status := check.new_status)
        ]
        job_ids = [job_id for check in checks for job_id in check.job_ids]
        starting = [job_id for check in checks if check.confirms for job_id in check.job_ids]
        try:
            cancellations = await connection.perform(claims.exchange_status(job_ids, updates))
            paused = await connection.perform(pauses.held_among(starting)) if starting else set()
        except QueuedError as error:
            await connection.back_off(error, "watching running jobs")
        else:
            dispatcher.dispatch(StatusChecked(checks, cancellations, paused))
