"""Slots, the state machine of claimed jobs: events and the time go in, and commands come out."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from queued.outcome import Kind, Outcome
from queued.protocol import messages
from queued.rate_limiter import RateLimiter
from queued.supervisor import commands, events
from queued.supervisor.claimed import Progress, Route, StatusCheck
from queued.supervisor.commands import Command
from queued.supervisor.slots import stopping
from queued.supervisor.slots.batch import Batch, State
from queued.supervisor.slots.queue import QueueSlots
from queued.units import format_size

# Past this many, a worker with a lingering job goes on taking jobs until another has been killed.
MAX_DRAINING_WORKERS = 8
_CONFIRM_AFTER_S = 0.02
_DEADLINE_MARGIN_S = 0.01  # A worker's write to the shared state is visible by then.
_LOG_START_AFTER_S = 0.1
_ALWAYS_LOG_START_AFTER_S = 1
_FORCED = Outcome(Kind.CANCELLED, error="It was killed by a forced cancellation")
_GRACE_OVER = Outcome(Kind.STOPPED, error="The daemon stopped, and shutdown_grace had run out")
_UNSENT = (State.PREFETCHED, State.AWAITING_WORKER, State.CONFIRMING)
Commands = Iterator[Command]


class Slots:
    def __init__(self) -> None:
        self.queues: dict[str, QueueSlots] = {}
        self.routes: Mapping[str, Route] = {}
        self.batches: dict[int, Batch] = {}  # those that have a slot
        self._on_worker: dict[int, list[Batch]] = {}  # those that have been sent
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
        isolated = (batch for queue in self.queues.values() for batch in queue.isolated)
        checks = (batch.status_check(now) for batch in (*self.batches.values(), *isolated))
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
        if queue.isolated:
            yield commands.CheckStatus()

    def _fill_slots(self, queue: QueueSlots) -> Commands:
        while batch := queue.fill_a_slot(self._now):
            self.batches[batch.number] = batch
            batch.state = State.AWAITING_WORKER  # `state_since` stays the start of its wait.
            route, jobs = batch.route, batch.jobs
            alone = not route.is_async or route.handler.memory_limit or batch.is_isolated_async
            key = None if alone else batch.claim.queue
            yield commands.AcquireWorker(
                batch.number, route.group, set(jobs.names), len(jobs), route.is_async, key
            )

    def _on_worker_pending(self, batch: Batch, _: events.WorkerPending) -> Commands:
        if not batch.prefetched:
            yield commands.CheckStatus()

    def _on_worker_assigned(self, batch: Batch, event: events.WorkerAssigned) -> Commands:
        batch.worker = event.worker
        if self._now - batch.state_since > _CONFIRM_AFTER_S or batch.current.stored_status:
            batch.move_to(State.CONFIRMING, self._now)
            yield commands.CheckStatus()
        else:
            yield self._start(batch)

    def _start(self, batch: Batch) -> Command:
        assert batch.worker is not None
        batch.move_to(State.STARTING, self._now)
        self._on_worker.setdefault(batch.worker, []).append(batch)
        is_async = batch.route.is_async
        return commands.StartBatch(batch.worker, batch.number, batch.jobs, is_async, batch.deadline)

    def _on_status_checked(self, event: events.StatusChecked) -> Commands:
        batches = {batch.number: batch for batch in self.all_batches()}
        for check in event.checks:
            batch = batches.get(check.batch)
            if not batch or batch.jobs.ids[batch.position :][:1] != check.job_ids[:1]:
                continue  # The job has ended meanwhile.
            batch.current.stored_status = check.new_status or batch.current.stored_status
            forced = [event.cancellations[n] for n in check.job_ids if n in event.cancellations]
            if forced and batch.state in _UNSENT:
                yield from self._end(batch)
            elif forced and batch.jobs.ids[batch.position] in event.cancellations:
                batch.current.has_cancel_file = True
                yield commands.SetCancelFile(batch.job, exists=True)
                if forced[0]:
                    yield from stopping.stop(batch, _FORCED, self._now)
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

    def _on_output(self, event: messages.JobOutput) -> Commands:
        batch = self.batches.get(event.batch or 0)
        if not batch or event.position >= len(batch.jobs):
            yield commands.LogOutput(None, event)
            return
        if event.position == batch.position:
            yield from self._log_start(batch)
        yield commands.LogOutput(batch.claim.job(batch.jobs, event.position), event)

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
        yield from self._record(batch, outcome, event.duration_ns)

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

    def _on_batch_over(self, batch: Batch, _: object) -> Commands:
        return self._end(batch)

    def _end(self, batch: Batch) -> Commands:
        """Frees the batch's slot, and returns the jobs that it has not started."""
        queue = self.queues[batch.claim.queue]
        queue.remove(batch)
        self.batches.pop(batch.number, None)
        if batch.state in (State.AWAITING_WORKER, State.CONFIRMING):
            yield commands.ReleaseWorker(batch.number)
        elif batch.worker is not None:
            self._on_worker[batch.worker].remove(batch)
            if not self._on_worker[batch.worker]:
                del self._on_worker[batch.worker]
        batch.move_to(State.ENDED, self._now)
        if batch.position < len(batch.jobs):
            yield commands.ReturnJobs(batch.claim, batch.jobs.slice(batch.position))
        yield from self._fill_slots(queue)
        yield commands.ClaimMore()

    def _return_unsent(self) -> Commands:
        # Those without a slot go first, so that none of them takes a slot that comes free.
        for batch in reversed(self.all_batches()):
            if batch.state in _UNSENT:
                yield from self._end(batch)

    def _on_tick(self, event: events.Tick) -> Commands:
        for batch in reversed(self.all_batches()):
            if batch.prefetched and event.polled_at > batch.deadline + _DEADLINE_MARGIN_S:
                yield from self._return_overdue(batch)
            if (batch.running_s(self._now) or 0) > _LOG_START_AFTER_S:
                yield from self._log_start(batch)
        for worker, batches in self._on_worker.items():
            yield from stopping.enforce_deadlines(worker, batches, self._now)
            draining = self._draining_workers
            lingers = any(batch.state is State.LINGERING for batch in batches)
            if lingers and worker not in draining and len(draining) < MAX_DRAINING_WORKERS:
                draining.add(worker)
                yield commands.RetireWorker(worker)

    def _return_overdue(self, batch: Batch) -> Commands:
        """`queued.protocol.messages` says why the worker cannot start these any more."""
        if batch.state is State.PREFETCHED:
            yield from self._end(batch)
        elif len(batch.jobs) > (kept := batch.position + 1):
            yield commands.ReturnJobs(batch.claim, batch.jobs.slice(kept))
            batch.jobs = batch.jobs.slice(0, kept)

    def _on_loop_stalled(self, event: events.LoopStalled) -> Commands:
        return stopping.on_loop_stalled(event, self._on_worker.get(event.worker, ()), self._now)

    def _on_memory_exceeded(self, event: events.MemoryExceeded) -> Commands:
        for batch in self._on_worker.get(event.worker, ()):
            if batch.state is State.RUNNING and (limit := batch.route.handler.memory_limit):
                error = f"It went over its memory_limit of {format_size(limit)}"
                reason = Outcome(Kind.MEMORY, error=error)
                yield from stopping.kill(event.worker, [batch], reason, self._now)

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
            yield from stopping.stop(batch, _GRACE_OVER, self._now)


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
    messages.JobOutput: Slots._on_output,
}
# These events name a batch, and are ignored if it has ended meanwhile.
_BATCH_HANDLERS: dict[type, Callable[..., Any]] = {
    events.WorkerPending: Slots._on_worker_pending,
    events.WorkerAssigned: Slots._on_worker_assigned,
    events.WorkerUnavailable: Slots._on_batch_over,
    events.JobsCompleted: Slots._on_completed,
    messages.BatchStarted: Slots._on_batch_started,
    messages.JobProgressed: Slots._on_progress,
    messages.JobEnded: Slots._on_job_ended,
    messages.AbortAnswered: Slots._on_abort_answered,
    messages.BatchEnded: Slots._on_batch_over,
}
