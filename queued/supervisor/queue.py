"""A queue's slots, and the claimed jobs that wait for one."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from itertools import repeat
from math import ceil, inf
from operator import attrgetter

from queued.config import settings
from queued.outcome import Kind, Outcome
from queued.store.queue.claims import Demand, Supply
from queued.supervisor.batch import START_WITHIN_S, Batch, Claim, Claimed
from queued.supervisor.demand import Appetite
from queued.supervisor.pool import Pool
from queued.supervisor.recorder import Recorder
from queued.supervisor.state_dir import StateDir

_LATE_START = Outcome(Kind.STOPPED, error="Its process was ended to stop the job before it")
_MOST_BACKLOG_CHARACTERS = 16 * 1024 * 1024
_FLOWING_S = 0.2


class Queue:
    def __init__(
        self,
        name: str,
        recorder: Recorder,
        state_dir: StateDir,
        on_activity: Callable[[], None],
        on_urgent_news: Callable[[], None],
    ) -> None:
        self.name = name
        self._recorder = recorder
        self._state_dir = state_dir
        self._on_activity = on_activity
        self._on_urgent_news = on_urgent_news
        self.appetite = Appetite(name)
        self.batches: set[Batch] = set()
        self.backlog: list[Claimed] = []
        self.held_back = False  # some jobs may wait for a limit or for a worker, not for a slot
        self._woken = False
        self._needs_free_slot = False
        self._dispatching = False

    def configure(
        self, queue: settings.QueueSettings | None, pool: Pool, most_jobs: int | None
    ) -> None:
        """With no settings, the queue only lets its running jobs finish."""
        self._pool = pool
        self._most_a_batch = most_jobs or inf
        self.concurrency = queue.concurrency if queue else 0
        self.appetite.poll_interval_s = queue.poll_interval.total_seconds() if queue else inf
        handlers = (h for h in pool.handlers.values() if h.queue == self.name and queue)
        self.handlers = sorted(handlers, key=lambda handler: handler.name)
        self.give_back()
        self.wake()

    def wake(self) -> None:
        self._woken = True
        self.appetite.poll_at = 0
        self._on_activity()

    def next_claim_at(self, now: float) -> float:
        return self.appetite.poll_at if self.handlers and self._capacity(now)[1] else inf

    def _capacity(self, now: float) -> tuple[int, int]:
        """The free slots, and how many jobs in all are worth claiming."""
        free = max(0, self.concurrency - len(self.batches))
        if self.backlog:
            free = 0
        if self._needs_free_slot and not free:
            return 0, 0
        if self.appetite.quick_ms == inf:
            return free, free
        flowing = free + sum(
            batch.worker is not None and now - (batch.since or now) < _FLOWING_S
            for batch in self.batches
        )
        room = self.appetite.room(min(flowing, self.concurrency))
        # A few large claims cost less than many small ones.
        if len(self.backlog) * 2 > room or self._backlog_is_heavy():
            return 0, 0
        return free, max(free, room - len(self.backlog))

    def _backlog_is_heavy(self) -> bool:
        return sum(map(len, map(attrgetter("payload"), self.backlog))) > _MOST_BACKLOG_CHARACTERS

    def demand(self, now: float) -> Demand | None:
        if now < self.appetite.poll_at or not self.handlers:
            return None
        free, room = self._capacity(now)
        if not room:
            return None
        runnable = [h for h in self.handlers if self._pool.crew_of[h.name].can_run(h.name)]
        self.held_back = len(runnable) < len(self.handlers) or any(
            handler.max_running or handler.rate_limit for handler in runnable
        )
        self._asked_of = self._pool
        self._was_woken, self._woken = self._woken, False
        return self.appetite.demand(runnable, free, room, now)

    def supply(self, demand: Demand, supply: Supply, *, busy: bool) -> int:
        now = time.monotonic()
        jobs = []
        if supply.ids and supply.token:
            claim = Claim(supply.token, now, self._asked_of.handlers)
            jobs = list(map(Claimed, supply.ids, *supply[4:], repeat(claim)))
            jobs.sort(key=attrgetter("id"))
            jobs.sort(key=attrgetter("priority"), reverse=True)
        self.appetite.supplied(demand, jobs, supply.scan_ms, now)
        self._needs_free_slot = supply.more and not jobs
        if not supply.more and not self._woken:
            self.appetite.rest(now, fruitful=bool(jobs) or self._was_woken, busy=busy)
        self.backlog += jobs
        if self._asked_of is not self._pool or not self.concurrency:
            self.give_back()  # claimed under settings that a reload has replaced meanwhile
        self._dispatch()
        if jobs:
            self._on_activity()
        return len(jobs)

    def _dispatch(self) -> None:
        if self._dispatching:  # a crew that cannot run a batch releases it at once
            return
        self._dispatching = True
        while self.backlog and (free := self.concurrency - len(self.batches)) > 0:
            batch = self._next_batch(free)
            del self.backlog[: len(batch.jobs)]
            self.batches.add(batch)
            self._pool.crew_of[batch.jobs[0].name].take(batch)
            if not batch.worker and not batch.jobs[0].ahead:
                batch.cold = True
                self._on_urgent_news()
        self._dispatching = False

    def _next_batch(self, free: int) -> Batch:
        first = self.backlog[0]
        crews = self._pool.crew_of
        crew = crews[first.name]
        is_async = crew.kinds[first.name]
        size = 1
        if first.ahead:
            fair_share = ceil(len(self.backlog) / free)
            size = int(min(fair_share, self.appetite.jobs_a_batch(first.name), self._most_a_batch))
        jobs = self.backlog[:size]
        for place, job in enumerate(jobs if size > 1 else ()):
            if not job.ahead or (
                job.name != first.name
                and (crews[job.name] is not crew or crew.kinds[job.name] != is_async)
            ):
                del jobs[place:]
                break
        shares = is_async and not first.solo and not first.handler.memory_limit
        deadline = first.claim.at + START_WITHIN_S
        return Batch(self, jobs, is_async, shares, deadline, self.appetite.mean_ms(first.name))

    def began(self, batch: Batch) -> None:
        if not batch.jobs[0].ahead or batch.expected_ms > 50:
            self.announce(batch)
        if batch.cold:
            self._on_urgent_news()

    def announce(self, batch: Batch, *, insist: bool = False) -> None:
        noticed = batch.notice()
        if not noticed.announced and (job := batch.running):
            noticed.announced = self._recorder.report.started(job, insist=insist)

    def completed(self, batch: Batch, took_ms: float, result: str | None) -> None:
        job = batch.jobs[batch.position]
        if batch.noticed or batch.verdict or took_ms > 100 or not job.ahead:
            return self.ended(batch, took_ms, Outcome(Kind.COMPLETED, None, result))
        self._recorder.completed(job, took_ms, result)
        batch.position += 1
        batch.spent_ms += took_ms

    def ended(self, batch: Batch, took_ms: float, outcome: Outcome) -> None:
        job = batch.jobs[batch.position]
        if took_ms > 100:
            self.announce(batch)
        noticed, batch.noticed = batch.noticed, None
        if noticed and noticed.told_to_cancel:
            with suppress(OSError):
                self._state_dir.cancel_file(job.id).unlink()
        self._recorder.ended(job, took_ms, outcome, noticed)
        batch.position += 1
        batch.spent_ms += took_ms
        if batch.verdict:  # it ended by itself first, so the blow falls on the next, if any
            batch.verdict = _LATE_START

    def release(self, batch: Batch) -> None:
        self.batches.remove(batch)
        self._recorder.give_back(batch.jobs[batch.position :])
        if batch.position:
            for name in {job.name for job in batch.jobs[: batch.position]}:
                self.appetite.measured(name, batch.position, batch.spent_ms)
        self._dispatch()
        self._on_activity()

    def give_back(self, older_than_s: float = -inf) -> None:
        """Returns the jobs that were claimed ahead and are still waiting."""
        if self.backlog and time.monotonic() - self.backlog[0].claim.at > older_than_s:
            self._recorder.give_back(self.backlog)
            self.backlog = []

    def take_back_overdue(self, batch: Batch, now: float) -> None:
        """`queued.wire` says why the worker cannot start these any more."""
        if now > batch.deadline and len(batch.jobs) > batch.position + 1:
            if batch.worker:
                batch.worker.catch_up()
            if batch in self.batches:
                self._recorder.give_back(batch.jobs[batch.position + 1 :])
                del batch.jobs[batch.position + 1 :]
