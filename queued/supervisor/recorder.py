"""Stores outcomes in batches, and keeps them for as long as the database is away."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from math import inf
from operator import itemgetter
from typing import NamedTuple

from queued import lifecycle
from queued.errors import InvalidValue, QueuedError
from queued.job import State
from queued.logs import log
from queued.outcome import UNSTORABLE, Kind, Outcome
from queued.store.driver.connection import LockBusy
from queued.store.queue import claims
from queued.store.queue.claims import Ending
from queued.supervisor import report
from queued.supervisor.alarm import Alarm
from queued.supervisor.batch import Claimed, Noticed, log_fields
from queued.supervisor.link import Link

_MOST_JOBS_A_WRITE = 4000
_MOST_CHARACTERS_A_WRITE = 8 * 1024 * 1024
_FLOOD_GAP_S = 0.04
_UNSTARTED = Outcome(Kind.UNSTARTED)


class Stored(NamedTuple):
    """What a write may have changed for the next pass."""

    ready_queues: Collection[str] = ()
    unblocks: bool | None = None  # None: not known, and nor is when the next job falls due


def ending(
    job_id: int, claim: int, rules: lifecycle.Rules, outcome: Outcome, took_ms: float | None
) -> Ending:
    step = lifecycle.decide(rules, outcome)
    return Ending(
        job_id,
        claim,
        step.state.value,
        step.refund,
        step.solo,
        None if outcome.kind is Kind.UNSTARTED else outcome.kind.value,
        step.delay_s,
        took_ms,
        step.message,
        outcome.result,
        outcome.error,
        outcome.diagnostics or outcome.error,
    )


def _ending_of(job: Claimed, outcome: Outcome, took_ms: float | None) -> Ending:
    handler = job.handler
    rules = lifecycle.Rules(
        job.attempt,
        job.max_attempts,
        handler.recover == "fail",
        job.solo,
        handler.backoff.total_seconds(),
        handler.max_backoff.total_seconds(),
    )
    return ending(job.id, job.claim.token, rules, outcome, took_ms)


def _first_write(sizes: Iterable[int]) -> int:
    """How many of the outcomes with these sizes go into the next write."""
    count = total = 0
    for size in sizes:
        count, total = count + 1, total + size
        if count == _MOST_JOBS_A_WRITE or total > _MOST_CHARACTERS_A_WRITE:
            break
    return count


class Recorder:
    def __init__(self, link: Link, on_stored: Callable[[Stored], None]) -> None:
        self._link = link
        self._on_stored = on_stored
        self.report = report.Report()
        self._alarm = Alarm()
        # An outcome stays in its list until it is stored.
        self._plain: list[tuple[int, Claimed, float, str | None]] = []
        self._others: list[tuple[Claimed, Ending]] = []
        self._locked: list[tuple[Claimed, Ending]] = []
        self._characters = 0
        self._giving_back = False

    def completed(self, job: Claimed, took_ms: float, result: str | None) -> None:
        if not self._plain:
            self._alarm.ring()
        self._plain.append((job.id, job, took_ms, result))
        job.payload = ""
        if result:
            self._characters += len(result)

    def ended(
        self, job: Claimed, took_ms: float, outcome: Outcome, noticed: Noticed | None
    ) -> None:
        phase, percent = (noticed.phase, noticed.percent) if noticed else (None, None)
        if outcome.kind is Kind.COMPLETED:
            if (outcome.message, phase, percent, job.handler.rate_limit) == (None,) * 4:
                return self.completed(job, took_ms, outcome.result)
            percent = None if percent is None else 100
        end = _ending_of(job, outcome, took_ms)
        end.phase, end.percent = phase, percent
        self._add(job, end)

    def give_back(self, jobs: Iterable[Claimed]) -> None:
        for job in jobs:
            self._giving_back = True
            self._add(job, _ending_of(job, _UNSTARTED, None))

    def _add(self, job: Claimed, end: Ending) -> None:
        job.payload = ""
        self._characters += len(end.result or "")
        self._others.append((job, end))
        self._alarm.ring()

    def held(self) -> Iterator[Claimed]:
        yield from (entry[1] for entry in self._plain)
        yield from (job for job, _ in self._others + self._locked)

    @property
    def is_empty(self) -> bool:
        return not (self._plain or self._others or self._locked)

    @property
    def has_outcomes(self) -> bool:
        """As against jobs that only have to be given back."""
        return bool(self._plain) or any(end.outcome for _, end in self._others + self._locked)

    @property
    def is_behind(self) -> bool:
        """Claims should wait: for room, or so as not to pass over jobs on their way back."""
        return (
            self._giving_back
            or len(self._plain) + len(self._others) > 2 * _MOST_JOBS_A_WRITE
            or self._characters > 4 * _MOST_CHARACTERS_A_WRITE
        )

    async def run(self) -> None:
        while True:
            if not (self._plain or self._others):
                await self._alarm.sleep(0.25 if self._locked else inf)
            self._others += self._locked
            self._locked = []
            try:
                await self._link.available()
                flooding = await self._store_plain()
                await self._store_others()
            except QueuedError as error:
                await self._link.rest_after(error, "storing outcomes")
                continue
            # In a flood, a few large writes cost far less than many small ones.
            if flooding and len(self._plain) < _MOST_JOBS_A_WRITE // 4:
                await asyncio.sleep(_FLOOD_GAP_S)

    async def _store_plain(self) -> bool:
        """Returns whether they look like part of a flood for which no other job is waiting."""
        if not self._plain:
            return False
        count = min(len(self._plain), _MOST_JOBS_A_WRITE)
        if self._characters > _MOST_CHARACTERS_A_WRITE:
            count = _first_write(len(entry[3] or "") for entry in self._plain)
        entries = sorted(self._plain[:count], key=itemgetter(0))
        ids, jobs, durations, results = map(list, zip(*entries, strict=True))
        tokens = [job.claim.token for job in jobs]
        unblocks = False
        refused = ids
        if len(set(ids)) == count:  # a job is there twice only if it was lost and claimed again
            with suppress(LockBusy, InvalidValue):
                refused, unblocks = await self._link.perform(
                    claims.complete(ids, tokens, durations, results)
                )
        del self._plain[:count]
        self._characters -= sum(map(len, filter(None, results)))
        if refused:  # the careful way finds out why
            doubtful = set(refused)
            for job_id, job, took_ms, result in entries:
                if job_id in doubtful:
                    self._add(job, _ending_of(job, Outcome(Kind.COMPLETED, None, result), took_ms))
            jobs = [job for job in jobs if job.id not in doubtful]
            durations = [entry[2] for entry in entries if entry[0] not in doubtful]
        self.report.completed(jobs, durations)
        self._on_stored(Stored(unblocks=unblocks))
        return count > 2 and not unblocks and entries[-1][1].ahead

    async def _store_others(self) -> None:
        sizes = (len(end.result or "") + len(end.diagnostics or "") for _, end in self._others)
        count = _first_write(sizes)
        if len({end.id for _, end in self._others[:count]}) < count:
            count = 1
        while count:
            try:
                await self._settle(count)
                break
            except InvalidValue as error:
                if count == 1:
                    self._replace_unstorable(error)
                count //= 2

    def _replace_unstorable(self, error: InvalidValue) -> None:
        job, end = self._others[0]
        if end.message == UNSTORABLE:
            raise error
        self._characters -= len(end.result or "")
        outcome = Outcome(Kind.FAILED, UNSTORABLE, error=str(error))
        self._others[0] = (job, _ending_of(job, outcome, None))

    async def _settle(self, count: int) -> None:
        entries = self._others[:count]
        answers = await self._link.perform(claims.settle([end for _, end in entries]))
        del self._others[:count]
        self._giving_back = self._giving_back and any(not end.outcome for _, end in self._others)
        ready = set()
        for job, end in entries:
            answer = answers[job.id]
            if answer == "busy":
                self._locked.append((job, end))
                continue
            self._characters -= len(end.result or "")
            if answer == "refused":
                if end.outcome:
                    log.warning("job.outcome_refused", **log_fields(job), outcome=end.outcome)
                continue
            state = State(end.state if answer == "stored" else answer)
            if state is State.COMPLETED:
                self.report.completed([job], [end.duration_ms or 0])
            else:
                report.ended(log_fields(job), end, state)
            if state is State.PENDING and not end.delay_s:
                ready.add(job.handler.queue)
        self._on_stored(Stored(ready))
