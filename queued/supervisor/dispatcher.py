"""Gives each event to the WorkerPool and to Slots, and carries out the commands that result.

It never waits for the database, and nothing that it calls can call it back.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from math import inf

from queued.logs import log
from queued.supervisor import commands, events, job_log
from queued.supervisor.cluster.lease import Lease
from queued.supervisor.cluster.state_dir import StateDir
from queued.supervisor.events import Event
from queued.supervisor.outcome_writer import OutcomeWriter
from queued.supervisor.polling import PassEvent
from queued.supervisor.slots.machine import Slots
from queued.supervisor.workers.pool import WorkerPool
from queued.system.inbox import Inbox, Wakeup

_TICK_S = 0.05


@dataclass
class Dispatcher:
    _inbox: Inbox[Event]
    _pool: WorkerPool
    _writer: OutcomeWriter
    _lease: Lease
    _state_dir: StateDir
    _claim_inbox: Inbox[PassEvent]
    slots: Slots = field(default_factory=Slots)  # Others may read it.
    status_wakeup: Wakeup = field(default_factory=Wakeup)
    log_output: bool = True
    _next_tick_at: float = inf

    async def run(self) -> None:
        while True:
            await self._inbox.sleep_until(self._next_tick_at)
            if (now := time.monotonic()) >= self._next_tick_at:
                self._next_tick_at = inf
                self._pool.poll(now)
                self._inbox.put(events.Tick(now))
            self._drain()

    def dispatch(self, event: Event) -> None:
        """Handles the event before it returns. Other tasks call it, but never a callback."""
        if isinstance(event, events.JobsClaimed) and not self._lease.is_held():
            self._writer.return_jobs(commands.ReturnJobs(event.claim, event.jobs))
            self._drain()
        else:
            self._drain(event)

    def held(self) -> Iterator[tuple[int, int]]:
        """The id and token of each job that is claimed, and whose outcome is not stored."""
        yield from self.slots.held()
        yield from self._writer.held()

    def _drain(self, *latest: Event) -> None:
        # If the lease has run out, that comes first: it was the warden that killed the workers.
        self._lease.is_held()
        for event in (*self._inbox.drain(), *latest):
            # The pool's answers come before later events, which may say that their worker is dead.
            for each in chain([event], self._inbox.drain()):
                self._pool.observe(each)
                for command in self.slots.handle(each, time.monotonic()):
                    self._carry_out(command)
        if self._next_tick_at == inf and self.slots.batches:
            self._next_tick_at = time.monotonic() + _TICK_S
            self._inbox.wake()

    def _carry_out(self, command: commands.Command) -> None:
        match command:
            case commands.WorkerCommand() | commands.AcquireWorker() | commands.ReleaseWorker():
                self._pool.carry_out(command)
            case commands.RecordCompletions():
                self._writer.add_completions(command)
            case commands.ClaimMore():
                self._claim_inbox.wake()
            case commands.RecordOutcome():
                self._writer.add_outcome(command)
            case commands.ReturnJobs():
                self._writer.return_jobs(command)
            case commands.CheckStatus():
                self.status_wakeup.wake()
            case commands.SetCancelFile():
                self._state_dir.set_cancel_file(command.job.record, exists=command.exists)
            case commands.LogStart():
                log.info("job.started", **job_log.fields(command.job.record))
            case commands.LogOutput(claim, jobs, lines) if self.log_output:
                job_log.output(claim, jobs, lines)
                self._writer.output.add(claim, jobs, lines)
            case commands.LogStrayOutput(lines) if self.log_output:
                job_log.stray_output(lines)
            case commands.LogLingering():
                fields = job_log.fields(command.job.record)
                log.warning("job.lingering", **fields, error=command.reason.error)
