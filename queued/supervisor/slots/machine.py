"""Slots, the state machine of claimed jobs: events and the time go in, and commands come out."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from queued.model.outcome import Kind, Outcome
from queued.protocol import messages
from queued.supervisor import commands, events
from queued.supervisor.claimed import Progress, Route, StatusCheck
from queued.supervisor.commands import Command
from queued.supervisor.slots import stopping
from queued.supervisor.slots.batch import UNSENT, Batch, State
from queued.supervisor.slots.queue import QueueSlots
from queued.system.rate_limiter import RateLimiter

_CONFIRM_AFTER_S = 0.02
_DEADLINE_MARGIN_S = 0.01  # A worker's write to the shared state is visible by then.
_LOG_START_AFTER_S = 0.1
_ALWAYS_LOG_START_AFTER_S = 1
Commands = Iterator[Command]


class Slots:
    def __init__(self) -> None:
        self.queues: dict[str, QueueSlots] = {}
        self.routes: Mapping[str, Route] = {}
        self.batches: dict[int, Batch] = {}  # those that have a slot
        self._on_worker: dict[int, dict[Batch, None]] = {}  # those sent, as ordered sets
        self._draining_workers: set[int] = set()
        self._batch_numbers = itertools.count(1)
        self._start_lines = RateLimiter(200, quiet_after_flood=True)
        self._now = 0.0

    def handle(self, event: events.Event, now: float) -> list[Command]:
        self._now = now
        if handler := _BATCH_HANDLERS.get(type(event)):
            batch = self.batches.get(event.batch)  # type: ignore[union-attr,arg-type]
            return list(handler(self, batch, event) or ()) if batch else []
        handler = _HANDLERS.get(type(event))
        return list(handler(self, event)) if handler else []

    def all_batches(self) -> list[Batch]:
        waiting = (batch for queue in self.queues.values() for batch in queue.waiting())
        return [*self.batches.values(), *waiting]

    def held(self) -> Iterator[tuple[int, int]]:
        """The id and token of each job that has not ended."""
        for batch in self.all_batches():
            yield from zip(batch.jobs.ids[batch.position :], itertools.repeat(batch.claim.token))

    def status_checks(self, now: float) -> list[StatusCheck]:
        """The caller sends these to the database, and waits for the answer before it asks again."""
        waiting = (b for queue in self.queues.values() for b in queue.waiting_unprefetched())
        checks = (batch.status_check(now) for batch in (*self.batches.values(), *waiting))
        return [check for check in checks if check]

    def _on_configured(self, event: events.Configured) -> Commands:
        self.routes = event.routes
        for name in event.concurrency.keys() - self.queues.keys():
            self.queues[name] = QueueSlots(self._batch_numbers)
        for name, queue in self.queues.items():
            queue.concurrency = event.concurrency.get(name, 0)
            queue.max_batch_size = event.max_batch_size
        yield from self._return_unsent()

    def _on_claimed(self, event: events.JobsClaimed) -> Commands:
        if event.claim.routes is not self.routes:  # A reload or a stop came during the claim.
            yield commands.ReturnJobs(event.claim, event.jobs)
            return
        queue = self.queues[event.claim.queue]
        queue.add(event, self._now)
        yield from self._fill_slots(queue)
        if queue.waiting_unprefetched():
            yield commands.CheckStatus()

    def _fill_slots(self, queue: QueueSlots) -> Commands:
        while batch := queue.fill_a_slot(self._now):
            self.batches[batch.number] = batch
            batch.state = State.AWAITING_WORKER  # `state_since` stays the start of its wait.
            yield batch.worker_request()

    def _on_worker_pending(self, batch: Batch, _: events.WorkerPending) -> Commands:
        if not batch.prefetched:
            yield commands.CheckStatus()

    def _on_worker_assigned(self, batch: Batch, event: events.WorkerAssigned) -> Commands:
        batch.worker = event.worker
        if self._now - batch.state_since > _CONFIRM_AFTER_S or batch.start_withdrawn:
            batch.move_to(State.CONFIRMING, self._now)
            yield commands.CheckStatus()
        else:
            yield self._start(batch)

    def _start(self, batch: Batch) -> Command:
        assert batch.worker is not None
        batch.move_to(State.STARTING, self._now)
        self._on_worker.setdefault(batch.worker, {})[batch] = None
        return commands.StartBatch(
            batch.worker, batch.number, batch.jobs, batch.route.is_async, batch.deadline
        )

    def _on_status_checked(self, event: events.StatusChecked) -> Commands:
        cancelled = event.cancellations
        unwanted = {*cancelled, *event.paused}
        if cancelled:
            yield from self._withdraw(lambda b: not b.prefetched and b.jobs.ids[0] in cancelled)
        batches = {batch.number: batch for batch in self.all_batches()}
        for check in event.checks:
            batch, job_id = batches.get(check.batch), check.job_ids[0]
            if not batch or not batch.jobs_left or batch.jobs.ids[batch.position] != job_id:
                continue  # The job has ended meanwhile.
            batch.current.stored_status = check.new_status or batch.current.stored_status
            if batch.state in UNSENT and not unwanted.isdisjoint(check.job_ids):
                yield from self._end(batch)
            elif job_id in cancelled:
                batch.current.has_cancel_file = True
                yield commands.SetCancelFile(batch.job, exists=True)
                if cancelled[job_id]:
                    batch.current.is_forced = True
                    yield from stopping.stop(batch, stopping.FORCED, self._now)
            elif check.confirms and batch.state is State.CONFIRMING:
                yield self._start(batch)

    def _on_batch_started(self, batch: Batch, _: messages.BatchStarted) -> Commands:
        batch.current.started_at = self._now
        if batch.state is State.STARTING:
            batch.move_to(State.RUNNING, self._now)
        if not batch.prefetched or self.queues[batch.claim.queue].policy.mean_ms > 50:
            yield from self._log_start(batch)

    def _log_start(self, batch: Batch) -> Commands:
        running_s = batch.running_s(self._now)
        if running_s is None or batch.current.start_logged:
            return
        if running_s > _ALWAYS_LOG_START_AFTER_S or self._start_lines.take(1, self._now):
            batch.current.start_logged = True
            yield commands.LogStart(batch.job)

    def _on_progress(self, batch: Batch, event: messages.JobProgressed) -> None:
        if event.position == batch.position:
            batch.current.progress = Progress(event.phase, event.percent)

    def _on_timeout_set(self, batch: Batch, event: messages.TimeoutSet) -> None:
        if event.position == batch.position:
            batch.current.own_timeout_s = event.seconds
            batch.current.own_timeout_from_s = batch.used_s(self._now)

    def _on_output(self, event: events.OutputWritten) -> Commands:
        batch, positions = self.batches.get(event.batch or 0), [e.position for e in event.lines]
        if not batch or max(positions) >= len(batch.jobs):
            yield commands.LogStrayOutput(event.lines)
            return
        if batch.position in positions:
            yield from self._log_start(batch)
        yield commands.LogOutput(batch.claim, batch.jobs, event.lines)

    def _on_completed(self, batch: Batch, event: events.JobsCompleted) -> Commands:
        durations_ns, results = event.durations_ns, event.results
        current = batch.current
        if any(current.progress) or current.has_cancel_file or batch.stop_reason:
            outcome = Outcome(Kind.COMPLETED, result=results[0])
            yield from self._record(batch, outcome, durations_ns[0])
            durations_ns, results = durations_ns[1:], results[1:]
        elif durations_ns[0] > _LOG_START_AFTER_S * 1e9:
            yield from self._log_start(batch)
        if durations_ns:
            jobs = batch.jobs.slice(batch.position, batch.position + len(durations_ns))
            self.queues[batch.claim.queue].policy.measure(jobs.names, durations_ns)
            batch.advance(len(jobs), self._now)
            yield commands.RecordCompletions(batch.claim, jobs, durations_ns, results)

    def _on_job_ended(self, batch: Batch, event: messages.JobEnded) -> Commands:
        outcome = event.outcome
        if outcome.kind is Kind.FAILED and batch.stop_reason and not batch.route.is_async:
            # It handles SIGTERM itself, and failed because we stopped it.
            assert batch.worker is not None
            outcome = batch.stop_reason
            yield from stopping.kill(batch.worker, [batch], outcome, self._now)
        paused = batch.route.handler if outcome.pause else None
        yield from self._record(batch, outcome, event.duration_ns)
        if paused:
            yield from self._return_unsent(lambda each: each.is_held_by_pause_of(paused))

    def _record(self, batch: Batch, outcome: Outcome, duration_ns: int | None = None) -> Commands:
        if duration_ns is None:
            duration_ns = int((batch.running_s(self._now) or 0) * 1e9)
        job = batch.job
        if duration_ns > _LOG_START_AFTER_S * 1e9:
            yield from self._log_start(batch)
        if batch.current.has_cancel_file:
            yield commands.SetCancelFile(job, exists=False)
        yield commands.RecordOutcome(job, outcome, duration_ns / 1e6, batch.current.progress)
        self.queues[batch.claim.queue].policy.measure([job.record.name], [duration_ns])
        batch.advance(1, self._now)
        if batch.stop_reason and batch.stop_reason.kind is not Kind.ABANDONED:
            # The job ended before our signal arrived, so the signal may hit the batch's next job.
            batch.stop_reason = stopping.FOR_ANOTHER_JOB

    def _on_abort_answered(self, batch: Batch, event: messages.AbortAnswered) -> Commands:
        if not event.stopped:
            yield from stopping.linger(batch, self._now)
            return
        if batch.stop_reason and batch.running_s(self._now) is not None:
            yield from self._record(batch, batch.stop_reason)
        yield from self._end(batch)

    def _end(self, batch: Batch, _: object = None) -> Commands:
        """Frees the batch's slot, and returns the jobs that it has not started."""
        queue = self.queues[batch.claim.queue]
        queue.free_slot(batch)
        del self.batches[batch.number]
        if batch.state in UNSENT:
            yield commands.ReleaseWorker(batch.number)
        elif batch.worker is not None:
            del self._on_worker[batch.worker][batch]
            if not self._on_worker[batch.worker]:
                del self._on_worker[batch.worker]
        if batch.current.has_cancel_file:
            yield commands.SetCancelFile(batch.job, exists=False)
        if batch.jobs_left:
            yield commands.ReturnJobs(batch.claim, batch.jobs.slice(batch.position))
        yield from self._fill_slots(queue)
        yield commands.ClaimMore()

    def _withdraw(self, is_unwanted: Callable[[Batch], bool]) -> Commands:
        """Returns the jobs of these batches, among those that wait for a slot."""
        for queue in self.queues.values():
            for batch in queue.withdraw(is_unwanted):
                yield commands.ReturnJobs(batch.claim, batch.jobs.slice(batch.position))
                yield commands.ClaimMore()

    def _return_unsent(self, is_unwanted: Callable[[Batch], bool] = lambda _: True) -> Commands:
        yield from self._withdraw(is_unwanted)  # Otherwise they would take the freed slots.
        for batch in [batch for batch in self.batches.values() if batch.state in UNSENT]:
            if is_unwanted(batch):
                yield from self._end(batch)

    def _on_tick(self, event: events.Tick) -> Commands:
        def is_overdue(batch: Batch) -> bool:
            return batch.prefetched and event.polled_at > batch.deadline + _DEADLINE_MARGIN_S

        yield from self._withdraw(is_overdue)
        for batch in self.batches.values():
            if is_overdue(batch) and batch.jobs_left > 1:
                # `queued.protocol.messages` says why the worker cannot start the others any more.
                yield commands.ReturnJobs(batch.claim, batch.jobs.slice(batch.position + 1))
                batch.jobs = batch.jobs.slice(0, batch.position + 1)
            running_s = None if batch.current.start_logged else batch.running_s(self._now)
            if running_s and running_s > _LOG_START_AFTER_S:
                yield from self._log_start(batch)
        for worker, batches in self._on_worker.items():
            yield from stopping.enforce_deadlines(worker, batches, self._now)
            yield from stopping.drain(worker, batches, self._draining_workers)

    def _on_loop_stalled(self, event: events.LoopStalled) -> Commands:
        return stopping.on_loop_stalled(event, self._on_worker.get(event.worker, ()), self._now)

    def _on_memory_exceeded(self, event: events.MemoryExceeded) -> Commands:
        batches = self._on_worker.get(event.worker, ())
        return stopping.on_memory_exceeded(event.worker, batches, self._now)

    def _on_worker_exited(self, event: events.WorkerExited) -> Commands:
        self._draining_workers.discard(event.worker)
        batches = [batch for batch in self.batches.values() if batch.worker == event.worker]
        running = [batch for batch in batches if batch.running_s(self._now) is not None]
        for batch, outcome in stopping.outcomes_of_exit(event, running).items():
            yield from self._record(batch, outcome)
        for batch in batches:
            yield from self._end(batch)

    def _on_lease_lost(self, event: events.LeaseLost) -> Commands:
        yield from self._return_unsent()
        reason = Outcome(Kind.ABANDONED, error=event.reason)
        for worker, batches in self._on_worker.items():
            yield from stopping.kill(worker, batches, reason, self._now)

    def _on_grace_ended(self, _: events.ShutdownGraceEnded) -> Commands:
        for batch in self.batches.values():
            yield from stopping.stop(batch, stopping.GRACE_OVER, self._now)


_HANDLERS: dict[type, Callable[..., Any]] = {
    events.Configured: Slots._on_configured,
    events.JobsClaimed: Slots._on_claimed,
    events.StatusChecked: Slots._on_status_checked,
    events.Tick: Slots._on_tick,
    events.LoopStalled: Slots._on_loop_stalled,
    events.MemoryExceeded: Slots._on_memory_exceeded,
    events.WorkerExited: Slots._on_worker_exited,
    events.LeaseLost: Slots._on_lease_lost,
    events.ShutdownGraceEnded: Slots._on_grace_ended,
    events.OutputWritten: Slots._on_output,
}
# These events name a batch, and are ignored if it has ended meanwhile.
_BATCH_HANDLERS: dict[type, Callable[..., Any]] = {
    events.WorkerPending: Slots._on_worker_pending,
    events.WorkerAssigned: Slots._on_worker_assigned,
    events.WorkerUnavailable: Slots._end,
    events.JobsCompleted: Slots._on_completed,
    messages.BatchStarted: Slots._on_batch_started,
    messages.JobProgressed: Slots._on_progress,
    messages.TimeoutSet: Slots._on_timeout_set,
    messages.JobEnded: Slots._on_job_ended,
    messages.AbortAnswered: Slots._on_abort_answered,
    messages.BatchEnded: Slots._end,
}
