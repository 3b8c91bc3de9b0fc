"""Stores outcomes in batches, and keeps them for as long as the database is away."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import repeat
from math import inf
from typing import NamedTuple

from queued.errors import InvalidValue, QueuedError
from queued.logs import log
from queued.model import lifecycle
from queued.model.job import State
from queued.model.outcome import UNSTORABLE, Kind, Outcome
from queued.store.driver.connection import ConstraintViolated, LockBusy
from queued.store.queue import attempts
from queued.store.queue.attempts import AttemptResult, Completed, Completions
from queued.supervisor import job_log
from queued.supervisor.claimed import ClaimedJob, Progress
from queued.supervisor.cluster.connection import SupervisorConnection
from queued.supervisor.commands import RecordCompletions, RecordOutcome, ReturnJobs
from queued.supervisor.output_writer import OutputWriter
from queued.supervisor.polling import CompletionsStored, Notified, PassEvent, ResultsStored
from queued.system.inbox import Inbox, Wakeup

_MAX_JOBS_PER_WRITE = 4000
_MAX_CHARACTERS_PER_WRITE = 8 * 1024 * 1024
_FLOOD_INTERVAL_S = 0.04
_FLOOD_JOBS = 200
_MAX_OFFERED = 16
_OFFER_S = 0.005
_LOCKED_RETRY_S = 0.25
_REJECTED_RETRY_S = 10


class _Entry(NamedTuple):
    job: ClaimedJob
    result: AttemptResult


@dataclass
class Write:
    batches: list[Completions]
    answer: Completed | None = None


def to_store(done: RecordCompletions) -> Completions:
    return Completions(done.claim.token, done.jobs.ids, done.durations_ns, done.results)


class OutcomeWriter:
    def __init__(self, connection: SupervisorConnection, claim_inbox: Inbox[PassEvent]) -> None:
        self._connection = connection
        self._claim_inbox = claim_inbox
        self._wakeup = Wakeup()
        self.completion_log = job_log.CompletionLog()
        self.output = OutputWriter(connection)  # A job's output is stored before its outcome.
        # An outcome stays in one of these until it is stored.
        self._completions: list[RecordCompletions] = []
        self._being_written: list[RecordCompletions] = []
        self._results: list[_Entry] = []
        self._postponed: list[tuple[float, _Entry]] = []  # Each is tried again at its time.
        self._offered_until = 0.0

    def add_completions(self, completions: RecordCompletions) -> None:
        completions.jobs.payloads = [""] * len(completions.jobs)
        is_first = not self._completions
        self._completions.append(completions)
        # The end of a single job usually calls for a claim, which can store it in the same commit.
        if len(completions.jobs) > 1 or len(self._completions) > _MAX_OFFERED:
            self._offered_until = 0
        elif is_first or self._offered_until:
            self._offered_until = self._offered_until or time.monotonic() + _OFFER_S
            self._claim_inbox.put(Notified(completions.jobs.names[0]))
        self._wakeup.wake()

    def add_outcome(self, ended: RecordOutcome) -> None:
        result = result_of(ended.job, ended.outcome, ended.duration_ms, ended.progress)
        self._results.append(_Entry(ended.job, result))
        self._wakeup.wake()

    def return_jobs(self, returned: ReturnJobs) -> None:
        for position in range(len(returned.jobs)):
            job = returned.claim.job(returned.jobs, position)
            self._results.append(_Entry(job, result_of(job, Outcome(Kind.UNSTARTED), None)))
        self._wakeup.wake()

    def _entries(self) -> list[_Entry]:
        return self._results + [entry for _, entry in self._postponed]

    def held(self) -> Iterator[tuple[int, int]]:
        yield from _attempts_of(self._completions + self._being_written)
        yield from ((job.record.id, job.token) for job, _ in self._entries())

    @property
    def is_empty(self) -> bool:
        return not (self._completions or self._being_written or self._entries())

    @property
    def has_outcomes(self) -> bool:
        """False if all that is left is jobs to return."""
        completions = self._completions or self._being_written
        return bool(completions) or any(result.outcome for _, result in self._entries())

    @property
    def is_behind(self) -> bool:
        """Claims should wait: for room, or so that they do not overtake jobs being returned."""
        sizes = [*map(_size_of_completions, self._completions), *map(_size_of, self._results)]
        return (
            sum(jobs for jobs, _ in sizes) > 3 * _MAX_JOBS_PER_WRITE
            or sum(characters for _, characters in sizes) > 4 * _MAX_CHARACTERS_PER_WRITE
            or (bool(sizes) and self.output.is_behind)
            or not all(result.outcome for _, result in self._results)
        )

    async def run(self) -> None:
        while True:
            if not (self._completions or self._results):
                retry_at = min((at for at, _ in self._postponed), default=inf)
                await self._wakeup.sleep_until(retry_at)
            now = time.monotonic()
            self._results += [entry for at, entry in self._postponed if at <= now]
            self._postponed = [(at, entry) for at, entry in self._postponed if at > now]
            if self._completions and not self._results and now < self._offered_until:
                await asyncio.sleep(self._offered_until - now)
                continue
            try:
                await self._connection.available()
                is_flood = bool(self._completions) and await self._store_completions()
                if self._results:
                    await self._store_results()
            except QueuedError as error:
                await self._connection.back_off(error, "storing outcomes")
                continue
            # In a flood, a few large writes cost far less than many small ones.
            if is_flood and sum(len(c.jobs) for c in self._completions) < _MAX_JOBS_PER_WRITE / 4:
                await asyncio.sleep(_FLOOD_INTERVAL_S)

    async def _store_completions(self) -> bool:
        """Returns whether they look like part of a flood for which no other job is waiting."""
        count = _first_write(map(_size_of_completions, self._completions))
        with_output = self.output.unstored_among(_attempts_of(self._completions[:count]))
        with self._writing(count) as write:
            await self.output.store(with_output)
            write.answer = await self._connection.perform(attempts.complete(write.batches))
        if not write.answer:
            return False
        self._claim_inbox.put(CompletionsStored(unblocked := write.answer.unblocked.done))
        return unblocked is None and sum(len(batch.ids) for batch in write.batches) > _FLOOD_JOBS

    def offer(self) -> AbstractContextManager[Write]:
        """The few completions that a claim should store on its way, if there are any."""
        if self._offered_until and self.output.unstored_among(_attempts_of(self._completions)):
            self._offered_until = 0
        return self._writing(len(self._completions) if self._offered_until else 0)

    @contextmanager
    def _writing(self, count: int) -> Iterator[Write]:
        """Lends out the first completions. The caller stores them, and sets the answer."""
        written, self._completions = self._completions[:count], self._completions[count:]
        self._being_written += written
        lent = set(map(id, written))
        self._offered_until = 0
        write = Write(list(map(to_store, written)))
        try:
            yield write
        except BaseException as error:
            if not written or not isinstance(error, LockBusy | InvalidValue):
                self._completions[:0] = written
                self._wakeup.wake()
                raise
        finally:
            self._being_written = [c for c in self._being_written if id(c) not in lent]
        if written:
            self._on_written(written, write.answer)

    def _on_written(self, written: list[RecordCompletions], answer: Completed | None) -> None:
        for each in written:
            if answer and answer.all_stored:
                self.completion_log.add_all(each.claim, each.jobs, each.durations_ns)
                continue
            for position, result in enumerate(each.results):  # The slower way finds out why.
                job, outcome = (
                    each.claim.job(each.jobs, position),
                    Outcome(Kind.COMPLETED, result=result),
                )
                self._results.append(
                    _Entry(job, result_of(job, outcome, each.durations_ns[position] / 1e6))
                )
            self._wakeup.wake()
        if answer:
            job_log.cancelled_by_parents(answer.unblocked.cancelled)

    async def _store_results(self) -> None:
        """If the database rejects a write, this halves it until it finds the outcome at fault."""
        count = _first_write(map(_size_of, self._results))
        if len({result.id for _, result in self._results[:count]}) < count:
            count = 1  # A job is here twice if it was lost and claimed again.
        while count:
            try:
                return await self._store_first(count)
            except InvalidValue as error:
                if count == 1:
                    self._set_aside(self._results.pop(0), error)
                count //= 2

    def _set_aside(self, entry: _Entry, error: InvalidValue) -> None:
        """A value that cannot be stored fails its job. Any other fault is the database's."""
        if not isinstance(error, ConstraintViolated) and entry.result.message != UNSTORABLE:
            failure = result_of(entry.job, Outcome(Kind.FAILED, UNSTORABLE, error=str(error)), None)
            self._results.append(_Entry(entry.job, failure))
        else:
            log.error(
                "job.outcome_unstorable", **job_log.fields(entry.job.record), error=str(error)
            )
            self._postponed.append((time.monotonic() + _REJECTED_RETRY_S, entry))

    async def _store_first(self, count: int) -> None:
        entries = self._results[:count]
        await self.output.store(self.output.unstored_among((r.id, r.claim) for _, r in entries))
        answers = await self._connection.perform(attempts.record([r for _, r in entries]))
        del self._results[:count]
        ready_queues = set()
        for entry in entries:
            job, result = entry
            answer = answers[result.id]
            if answer == "busy":
                self._postponed.append((time.monotonic() + _LOCKED_RETRY_S, entry))
            elif answer == "refused":
                if result.outcome:
                    fields = job_log.fields(job.record)
                    log.warning("job.outcome_refused", **fields, outcome=result.outcome)
            elif (state := State(result.state if answer == "stored" else answer)) == "completed":
                self.completion_log.add(job.record, result.duration_ms or 0)
            else:
                job_log.ended(job.record, result, state)
                if state is State.PENDING and not result.delay_s:
                    ready_queues.add(job.handler.queue)
        self._claim_inbox.put(ResultsStored(ready_queues))


def result_of(
    job: ClaimedJob, outcome: Outcome, duration_ms: float | None, progress: Progress | None = None
) -> AttemptResult:
    """What to store for an outcome, by the rules of the job and its handler."""
    record, handler = job.record, job.handler
    rules = lifecycle.Rules(
        record.attempt,
        record.max_attempts,
        at_most_once=handler.recover == "fail",
        isolated=record.isolated,
        backoff_s=handler.backoff.total_seconds(),
        max_backoff_s=handler.max_backoff.total_seconds(),
    )
    result = AttemptResult.of(record.id, job.token, rules, outcome, duration_ms)
    result.phase, result.percent = progress or Progress()
    if outcome.kind is Kind.COMPLETED and result.percent is not None:
        result.percent = 100
    return result


def _attempts_of(completions: list[RecordCompletions]) -> Iterator[tuple[int, int]]:
    for each in completions:
        yield from zip(each.jobs.ids, repeat(each.claim.token))


def _size_of_completions(completions: RecordCompletions) -> tuple[int, int]:
    return len(completions.results), sum(map(len, filter(None, completions.results)))


def _size_of(entry: _Entry) -> tuple[int, int]:
    return 1, len(entry.result.result or "") + len(entry.result.diagnostics or "")


def _first_write(sizes: Iterable[tuple[int, int]]) -> int:
    """Given the jobs and characters of each item, how many items go into the next write."""
    count = total_jobs = total_characters = 0
    for jobs, characters in sizes:
        count, total_jobs, total_characters = (
            count + 1,
            total_jobs + jobs,
            total_characters + characters,
        )
        if total_jobs >= _MAX_JOBS_PER_WRITE or total_characters > _MAX_CHARACTERS_PER_WRITE:
            break
    return count
