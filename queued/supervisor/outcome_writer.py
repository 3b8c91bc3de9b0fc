"""Stores outcomes in batches, and keeps them for as long as the database is away."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterator
from math import inf

from queued.errors import InvalidValue, QueuedError
from queued.logs import log
from queued.model import lifecycle
from queued.model.job import State
from queued.model.outcome import UNSTORABLE, Kind, Outcome
from queued.store.driver.connection import ConstraintViolated, LockBusy
from queued.store.queue import attempts
from queued.store.queue.attempts import AttemptResult, Completed
from queued.supervisor import job_log
from queued.supervisor.claimed import ClaimedJob, Progress
from queued.supervisor.cluster.connection import SupervisorConnection
from queued.supervisor.commands import RecordCompletions, RecordOutcome, ReturnJobs
from queued.supervisor.output_writer import OutputWriter
from queued.supervisor.polling import (
    CompletionsStored,
    Notified,
    PassEvent,
    ResultsStored,
    has_freed_jobs,
)
from queued.supervisor.unstored import (
    AT_ONCE,
    MAX_CHARACTERS_PER_WRITE,
    MAX_JOBS_PER_WRITE,
    Unstored,
    UnstoredCompletions,
    UnstoredResult,
    attempts_of,
    count_jobs,
    first_write,
)
from queued.system.inbox import Inbox, Wakeup

_FLOOD_INTERVAL_S = 0.04
_FLOOD_JOBS = 200
_MAX_JOBS_IN_A_CLAIM = 16
_WAIT_FOR_A_CLAIM_S = 0.005
_LOCKED_RETRY_S = 0.25
_REJECTED_RETRY_S = 10


class OutcomeWriter:
    """Holds each outcome in one place until the database has answered for it."""

    def __init__(self, connection: SupervisorConnection, claim_inbox: Inbox[PassEvent]) -> None:
        self._connection = connection
        self._claim_inbox = claim_inbox
        self._wakeup = Wakeup()
        self.completion_log = job_log.CompletionLog()
        self.output = OutputWriter(connection)  # A job's output is stored before its outcome.
        self._unstored: dict[Unstored, None] = {}  # an ordered set

    def add_completions(self, done: RecordCompletions) -> None:
        """A single job's end usually calls for a claim, which can store it in the same commit."""
        done.jobs.payloads = [""] * len(done.jobs)
        entry = UnstoredCompletions(done)
        is_one_of_few = len(done.jobs) == 1 and len(self._unstored) < _MAX_JOBS_IN_A_CLAIM
        if is_one_of_few and not self.output.unstored_among(attempts_of([entry])):
            entry.due_at = time.monotonic() + _WAIT_FOR_A_CLAIM_S
            self._claim_inbox.put(Notified(done.jobs.names[0]))
        self._add(entry)

    def add_outcome(self, ended: RecordOutcome) -> None:
        """Takes any end of a job but a plain completion."""
        result = result_of(ended.job, ended.outcome, ended.duration_ms, ended.progress)
        self._add(UnstoredResult(ended.job, result))

    def return_jobs(self, returned: ReturnJobs) -> None:
        """Takes jobs that never started, to make them pending again."""
        for position in range(len(returned.jobs)):
            job = returned.claim.job(returned.jobs, position)
            self._add(UnstoredResult(job, result_of(job, Outcome(Kind.UNSTARTED), None)))

    def _add(self, entry: Unstored) -> None:
        self._unstored[entry] = None
        self._wakeup.wake()

    def _completions(self) -> list[UnstoredCompletions]:
        """Those that no claim is storing."""
        return [e for e in self._unstored if type(e) is UnstoredCompletions and not e.is_in_a_claim]

    def _results(self, due_by: float) -> list[UnstoredResult]:
        return [e for e in self._unstored if type(e) is UnstoredResult and e.due_at <= due_by]

    def held(self) -> Iterator[tuple[int, int]]:
        """The id and token of each job whose outcome is not stored."""
        return attempts_of(self._unstored)

    @property
    def is_empty(self) -> bool:
        """Whether everything is stored."""
        return not self._unstored

    @property
    def has_outcomes(self) -> bool:
        """False if all that is left is jobs to return."""
        return any(type(e) is not UnstoredResult or e.result.outcome for e in self._unstored)

    @property
    def is_behind(self) -> bool:
        """Claims should wait: for room, or so as not to overtake a pause or jobs being returned."""
        results = self._results(AT_ONCE)  # One that is postponed must not hold up all others.
        entries = [*self._completions(), *results]
        return bool(entries) and (
            count_jobs(entries) > 4 * MAX_JOBS_PER_WRITE
            or sum(entry.characters for entry in entries) > 5 * MAX_CHARACTERS_PER_WRITE
            or self.output.is_behind
            or not all(entry.result.outcome for entry in results)
            or any(entry.result.pause for entry in results)
        )

    def take_for_claim(self) -> list[UnstoredCompletions]:
        """The completions that wait for a claim. The caller must then call `after_claim`."""
        entries = [entry for entry in self._completions() if entry.due_at != AT_ONCE]
        for entry in entries:
            entry.is_in_a_claim, entry.due_at = True, AT_ONCE
        return entries

    def after_claim(self, entries: list[UnstoredCompletions], answer: Completed | None) -> None:
        """With no answer, the claim has failed, and the writer stores them itself."""
        for entry in entries:
            entry.is_in_a_claim = False
        if answer:
            self._on_completed(entries, answer)
        elif entries:
            self._wakeup.wake()

    async def run(self) -> None:
        """Stores what is due, for as long as the daemon runs."""
        while True:
            due_at = min((e.due_at for e in self._unstored if not e.is_in_a_claim), default=inf)
            if due_at > time.monotonic():
                await self._wakeup.sleep_until(due_at)
                continue
            try:
                await self._connection.available()
                is_flood = await self._store_completions(first_write(self._completions()))
                await self._store_results(first_write(self._results(time.monotonic())))
            except QueuedError as error:
                await self._connection.back_off(error, "storing outcomes")
                continue
            # In a flood, a few large writes cost far less than many small ones.
            if is_flood and count_jobs(self._unstored) < MAX_JOBS_PER_WRITE / 4:
                await asyncio.sleep(_FLOOD_INTERVAL_S)

    async def _store_completions(self, entries: list[UnstoredCompletions]) -> bool:
        """Returns whether they look like part of a flood for which no other job is waiting."""
        if not entries:
            return False
        for entry in entries:
            entry.due_at = AT_ONCE  # No claim takes it from now on.
        await self.output.store(self.output.unstored_among(attempts_of(entries)))
        completing = attempts.complete([entry.to_store() for entry in entries])
        try:
            answer = await self._connection.perform(completing)
        except (LockBusy, InvalidValue):
            self._split_into_results(entries)
            return False
        self._on_completed(entries, answer)
        return count_jobs(entries) > _FLOOD_JOBS and not has_freed_jobs(answer.unblocked)

    def _on_completed(self, entries: list[UnstoredCompletions], answer: Completed) -> None:
        if answer.all_stored:
            for entry in entries:
                del self._unstored[entry]
                done = entry.done
                self.completion_log.add_all(done.claim, done.jobs, done.durations_ns)
        else:
            self._split_into_results(entries)
        job_log.cancelled_by_parents(answer.unblocked.cancelled)
        self._claim_inbox.put(CompletionsStored(answer.unblocked))

    def _split_into_results(self, entries: list[UnstoredCompletions]) -> None:
        """Results are slower to store, but the database answers for each job."""
        for entry in entries:
            del self._unstored[entry]
            done = entry.done
            for position, result in enumerate(done.results):
                job = done.claim.job(done.jobs, position)
                outcome = Outcome(Kind.COMPLETED, result=result)
                duration_ms = done.durations_ns[position] / 1e6
                self._add(UnstoredResult(job, result_of(job, outcome, duration_ms)))

    async def _store_results(self, entries: list[UnstoredResult]) -> None:
        """If the database rejects a write, this halves it until it finds the outcome at fault."""
        if len({entry.result.id for entry in entries}) < len(entries):
            entries = entries[:1]  # A job is here twice if it was lost and claimed again.
        await self.output.store(self.output.unstored_among(attempts_of(entries)))
        while entries:
            recording = attempts.record([entry.result for entry in entries])
            try:
                answers = await self._connection.perform(recording)
            except InvalidValue as error:
                if len(entries) == 1:
                    self._set_aside(entries[0], error)
                entries = entries[: len(entries) // 2]
            else:
                return self._on_recorded(entries, answers)

    def _set_aside(self, entry: UnstoredResult, error: InvalidValue) -> None:
        """A value that cannot be stored fails its job. Any other fault is the database's."""
        job = entry.job
        if isinstance(error, ConstraintViolated) or entry.result.message == UNSTORABLE:
            log.error("job.outcome_unstorable", **job_log.fields(job.record), error=str(error))
            entry.due_at = time.monotonic() + _REJECTED_RETRY_S
        else:
            del self._unstored[entry]
            failure = Outcome(Kind.FAILED, UNSTORABLE, error=str(error))
            self._add(UnstoredResult(job, result_of(job, failure, None)))

    def _on_recorded(self, entries: list[UnstoredResult], answers: dict[int, str]) -> None:
        ready_queues = set()
        for entry in entries:
            job, result = entry.job, entry.result
            if (answer := answers[result.id]) == "busy":
                entry.due_at = time.monotonic() + _LOCKED_RETRY_S
                continue
            del self._unstored[entry]
            if answer == "refused":
                if result.outcome:
                    fields = job_log.fields(job.record)
                    log.warning("job.outcome_refused", **fields, outcome=result.outcome)
            elif (state := State(result.state if answer == "stored" else answer)) == "completed":
                self.completion_log.add(job.record, result.duration_ms or 0)
            else:
                job_log.ended(job.record, result, state)
                if state is State.PENDING and not (result.delay_s or result.waits_for):
                    ready_queues.add(job.queue)
        has_suspended = any(entry.result.waits_for for entry in entries)
        self._claim_inbox.put(ResultsStored(ready_queues, has_suspended))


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
