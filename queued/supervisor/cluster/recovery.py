"""Takes back the jobs of daemons that have died or fallen silent, and claims of our own that were
committed but never reached us."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterable
from math import inf

from queued.model import lifecycle
from queued.model.job import State
from queued.model.outcome import Kind, Outcome
from queued.protocol import DAEMON_MARKER
from queued.store.queue import attempts, leases
from queued.store.queue.attempts import AttemptResult
from queued.store.queue.leases import HeldJob
from queued.supervisor import job_log
from queued.supervisor.cluster.connection import SupervisorConnection
from queued.supervisor.cluster.lease import Lease
from queued.supervisor.cluster.state_dir import StateDir
from queued.system import processes

_BATCH_SIZE = 2000
_LOCAL_CHECK_INTERVAL_S = 0.1
# A dead daemon that is not in our database may be in another that shares the state_dir.
_UNKNOWN_KEPT_S = 7 * 24 * 3600


class Recovery:
    def __init__(
        self,
        connection: SupervisorConnection,
        lease: Lease,
        state_dir: StateDir,
        held: Callable[[], Iterable[tuple[int, int]]],
    ) -> None:
        self._connection = connection
        self._lease = lease
        self._state_dir = state_dir
        self._held = held
        self.due_at = 0.0
        self._not_before = 0.0
        self._local_check_at = 0.0
        self._unknown: set[str] = set()

    def expect(self, stale_in_s: float | None, now: float) -> None:
        self.due_at = inf if stale_in_s is None else max(now + stale_in_s, self._not_before)

    async def run(self, now: float) -> bool:
        """Returns whether any job was recovered. With nothing stale, it sends no statement."""
        dead: dict[str, float] = {}
        if now >= self._local_check_at:
            self._local_check_at = now + _LOCAL_CHECK_INTERVAL_S
            found = self._state_dir.dead_instances()
            dead = {name: at for name, at in found.items() if name not in self._unknown}
        if not dead and now < self.due_at:
            return False
        self.due_at = self._not_before = now + 0.5
        for instance in list(dead):  # Its warden has done this, unless that was killed too.
            marker = f"{DAEMON_MARKER}={instance}"
            if not await asyncio.to_thread(processes.kill_marked, marker, (), 1):
                del dead[instance]
        perform, lease = self._connection.perform, self._lease
        marked = await perform(leases.mark_dead(lease.daemon_id, list(dead), lease.connected_s))
        for instance, started in dead.items():
            if instance in marked or time.time() - started > _UNKNOWN_KEPT_S:
                self._state_dir.remove(instance)
            else:
                self._unknown.add(instance)
        if not marked:
            return False
        orphans = await perform(leases.orphans(_BATCH_SIZE))
        await self._record(orphans, _outcome_of_orphan)
        await perform(leases.delete_dead())
        if len(orphans) == _BATCH_SIZE:
            self.due_at = self._not_before = 0
        return bool(orphans)

    async def resolve_doubt(self) -> None:
        epoch, known = self._lease.begin_epoch(), set(self._held())
        ours = await self._connection.perform(leases.begin_epoch(self._lease.daemon_id, epoch))
        unheard = [job for job in ours if (job.id, job.claim) not in known]
        self._lease.in_doubt = not await self._record(unheard, lambda _: Outcome(Kind.UNSTARTED))

    async def _record(self, jobs: list[HeldJob], outcome_of: Callable[[HeldJob], Outcome]) -> bool:
        """Returns False if another transaction held any of them."""
        if not jobs:
            return True
        results = [
            AttemptResult.of(
                job.id,
                job.claim,
                lifecycle.Rules(job.attempt, job.max_attempts, job.at_most_once, job.isolated),
                outcome_of(job),
                None,
            )
            for job in jobs
        ]
        answers = await self._connection.perform(attempts.record(results))
        for job, result in zip(jobs, results, strict=True):
            if answers[job.id] in list(State):
                job_log.ended(job, result, State(answers[job.id]))
        return "busy" not in answers.values()


def _outcome_of_orphan(job: HeldJob) -> Outcome:
    """Nobody can tell whether a prefetched job had started."""
    return Outcome(Kind.INTERRUPTED if job.prefetched else Kind.ABANDONED, error=job.cause)
