"""Takes back the jobs of daemons that have died or fallen silent, and claims of our own that were
committed but never reached us."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterable
from math import inf

from queued import lifecycle, wire
from queued.job import State
from queued.outcome import Kind, Outcome
from queued.store.queue import claims, leases
from queued.store.queue.leases import Held
from queued.supervisor import report
from queued.supervisor.batch import Claimed, log_fields
from queued.supervisor.lease import Lease
from queued.supervisor.link import Link
from queued.supervisor.recorder import ending
from queued.supervisor.state_dir import StateDir
from queued.system import processes

_MOST_A_BATCH = 2000
_LOCAL_CHECK_GAP_S = 0.1
# A dead daemon that is not in our database may be in another that shares the state_dir.
_STRANGERS_KEPT_S = 7 * 24 * 3600


class Recovery:
    def __init__(
        self, link: Link, lease: Lease, state_dir: StateDir, held: Callable[[], Iterable[Claimed]]
    ) -> None:
        self._link = link
        self._lease = lease
        self._state_dir = state_dir
        self._held = held
        self.due_at = 0.0
        self._not_before = 0.0
        self._local_check_at = 0.0
        self._strangers: set[str] = set()
        self.epoch = 0
        self.in_doubt = False  # a claim may have been committed without our hearing of it

    def expect(self, stale_in_s: float | None, now: float) -> None:
        self.due_at = inf if stale_in_s is None else max(now + stale_in_s, self._not_before)

    async def run(self, now: float) -> bool:
        """Returns whether any job was recovered. With nothing stale, it sends no statement."""
        dead: dict[str, float] = {}
        if now >= self._local_check_at:
            self._local_check_at = now + _LOCAL_CHECK_GAP_S
            found = self._state_dir.dead_instances()
            dead = {name: at for name, at in found.items() if name not in self._strangers}
        if not dead and now < self.due_at:
            return False
        self.due_at = self._not_before = now + 0.5
        for instance in list(dead):  # its warden has done this, unless it was killed as well
            if not await asyncio.to_thread(
                processes.kill_marked, f"{wire.MARKER}={instance}", (), 1
            ):
                del dead[instance]
        condemned = await self._link.perform(
            leases.condemn(self._lease.daemon_id, list(dead), self._lease.connected_s)
        )
        for instance, started in dead.items():
            if instance in condemned or time.time() - started > _STRANGERS_KEPT_S:
                self._state_dir.remove(instance)
            else:
                self._strangers.add(instance)
        if not condemned:
            return False
        orphans = await self._link.perform(leases.orphans(_MOST_A_BATCH))
        await self._settle(orphans, _abandoned)
        await self._link.perform(leases.bury())
        if len(orphans) == _MOST_A_BATCH:
            self.due_at = self._not_before = 0
        return bool(orphans)

    async def resolve_doubt(self) -> None:
        self.epoch += 1
        known = {(job.id, job.claim.token) for job in self._held()}
        ours = await self._link.perform(leases.begin_epoch(self._lease.daemon_id, self.epoch))
        unheard = [job for job in ours if (job.id, job.claim) not in known]
        self.in_doubt = not await self._settle(unheard, lambda _: Outcome(Kind.UNSTARTED))

    async def _settle(self, jobs: list[Held], outcome_of: Callable[[Held], Outcome]) -> bool:
        """Returns whether all of them are settled."""
        if not jobs:
            return True
        endings = [
            ending(
                job.id,
                job.claim,
                lifecycle.Rules(job.attempt, job.max_attempts, job.at_most_once, job.solo),
                outcome_of(job),
                None,
            )
            for job in jobs
        ]
        answers = await self._link.perform(claims.settle(endings))
        for job, end in zip(jobs, endings, strict=True):
            if answers[job.id] in list(State):
                report.ended(log_fields(job), end, State(answers[job.id]))
        return "busy" not in answers.values()


def _abandoned(job: Held) -> Outcome:
    return Outcome(Kind.INTERRUPTED if job.ahead else Kind.ABANDONED, error=job.cause)
