"""One queue's slots, and the order in which claimed jobs get them."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from itertools import groupby
from math import ceil
from typing import NamedTuple

from queued.protocol.jobs import JobList
from queued.supervisor.claimed import Claim
from queued.supervisor.events import JobsClaimed
from queued.supervisor.slots.batch import Batch, State
from queued.supervisor.slots.prefetch import PrefetchPolicy

# Each needs a process, and one crash can isolate every job of a shared worker.
MAX_ISOLATED_ASYNC_JOBS = 8
_MAX_PREFETCHED_CHARACTERS = 16 * 1024 * 1024
_SLOT_IS_QUICK_S = 0.2  # Nothing is prefetched for a slot whose job has taken longer than this.
# A claim takes about a millisecond, whether it fills one slot or all of them. So it waits, for a
# limited time, for the other jobs of the last claim if they take far less than that.
_WORTH_WAITING_FOR_MS = 0.5
_WAIT_FOR_SLOTS_S = 0.003


class Capacity(NamedTuple):
    free_slots: int
    jobs: int  # How many are worth claiming in all.


class QueueSlots:
    def __init__(self, batch_numbers: Iterator[int]) -> None:
        self._batch_numbers = batch_numbers
        self.concurrency = 0
        self.max_batch_size: int | None = None
        self.policy = PrefetchPolicy()
        self.in_slots: set[Batch] = set()
        self._isolated_in_slots: set[Batch] = set()
        # These have no slot. The first two hold single jobs, which are not prefetched.
        self._isolated: deque[Batch] = deque()
        self._for_free_slots: deque[Batch] = deque()
        self._prefetched: deque[Batch] = deque()
        self._prefetched_jobs = 0

    def waiting_unprefetched(self) -> list[Batch]:
        return [*self._isolated, *self._for_free_slots]

    def waiting(self) -> list[Batch]:
        return [*self.waiting_unprefetched(), *self._prefetched]

    def withdraw(self, is_unwanted: Callable[[Batch], bool]) -> list[Batch]:
        """Removes these batches from those that wait for a slot."""
        if unwanted := dict.fromkeys(filter(is_unwanted, self.waiting())):
            self._isolated, self._for_free_slots, self._prefetched = (
                deque(batch for batch in line if batch not in unwanted)
                for line in (self._isolated, self._for_free_slots, self._prefetched)
            )
            self._prefetched_jobs = sum(batch.jobs_left for batch in self._prefetched)
        return list(unwanted)

    def capacity(self, now: float) -> Capacity:
        held = self._prefetched_jobs
        free = 0 if held else max(0, self.concurrency - len(self.in_slots))
        quick = sum(
            batch.state is not State.AWAITING_WORKER and now - batch.state_since < _SLOT_IS_QUICK_S
            for batch in (self.in_slots if self.policy.room(self.concurrency) else ())
        )
        room = self.policy.room(min(free + quick, self.concurrency))
        characters = sum(sum(map(len, b.jobs.payloads[b.position :])) for b in self._prefetched)
        # A few large claims cost less than many small ones.
        if held * 2 > room or characters > _MAX_PREFETCHED_CHARACTERS:
            return Capacity(0, 0)
        return Capacity(free, max(free, room - held))

    def expects_free_slots_until(self) -> float:
        """Until this time, jobs that were not prefetched are about to free more slots."""
        quick = self.in_slots if self.policy.mean_ms < _WORTH_WAITING_FOR_MS else ()
        return max((b.claim.at + _WAIT_FOR_SLOTS_S for b in quick if not b.prefetched), default=0)

    def add(self, claimed: JobsClaimed, now: float) -> None:
        claim, jobs = claimed.claim, claimed.jobs
        if singles := set(claimed.for_free_slots):
            for position, job_id in enumerate(jobs.ids):
                if job_id in singles:
                    batch = self._batch(claim, jobs.slice(position, position + 1), False, now)
                    line = self._isolated if batch.is_isolated_async else self._for_free_slots
                    line.append(batch)
            jobs = jobs.select([n for n, job_id in enumerate(jobs.ids) if job_id not in singles])
        self._prefetched += (self._batch(claim, run, True, now) for run in self._split(claim, jobs))
        self._prefetched_jobs += len(jobs)

    def _batch(self, claim: Claim, jobs: JobList, prefetched: bool, now: float) -> Batch:
        return Batch(next(self._batch_numbers), claim, jobs, prefetched, now)

    def _split(self, claim: Claim, jobs: JobList) -> list[JobList]:
        """Separates jobs that need different workers. With one slot, it keeps their exact order."""
        routes = claim.routes
        kind_of = {name: routes[name].worker_kind for name in set(jobs.names)}
        if len(set(kind_of.values())) == 1:
            return [jobs]
        kinds = list(map(kind_of.__getitem__, jobs.names))
        parts: dict[object, list[int]] = defaultdict(list)
        for run, (kind, positions) in enumerate(groupby(range(len(jobs)), kinds.__getitem__)):
            parts[run if self.concurrency == 1 else kind] += positions
        return [jobs.select(positions) for positions in parts.values()]

    def fill_a_slot(self, now: float) -> Batch | None:
        """Returns the batch that takes a free slot, if there are both."""
        if (free := self.concurrency - len(self.in_slots)) <= 0:
            return None
        if self._isolated and len(self._isolated_in_slots) < MAX_ISOLATED_ASYNC_JOBS:
            self._isolated_in_slots.add(batch := self._isolated.popleft())
        elif self._for_free_slots:
            batch = self._for_free_slots.popleft()
        elif self._prefetched:
            batch = self._take_prefetched(free, now)
        else:
            return None
        self.in_slots.add(batch)
        return batch

    def _take_prefetched(self, free: int, now: float) -> Batch:
        first, fair_share = self._prefetched[0], ceil(self._prefetched_jobs / free)
        size = min(fair_share, self.policy.batch_size, self.max_batch_size or fair_share)
        taken = first.jobs.slice(first.position, first.position + size)
        first.position += len(taken)
        self._prefetched_jobs -= len(taken)
        if not first.jobs_left:
            self._prefetched.popleft()
        return self._batch(first.claim, taken, True, now)

    def free_slot(self, batch: Batch) -> None:
        self.in_slots.remove(batch)
        self._isolated_in_slots.discard(batch)
