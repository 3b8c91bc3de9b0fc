"""What the sync and the async runner share: which job of a batch starts next, and its report."""

from __future__ import annotations

import os
from collections.abc import Iterator
from time import monotonic, monotonic_ns

from queued.model.outcome import Kind, Outcome
from queued.protocol.messages import BatchEnded, BatchStarted, JobEnded, RunBatch
from queued.protocol.shared_state import HALTED_UP_TO, SharedState
from queued.system import processes
from queued.worker.context.execution import Execution
from queued.worker.context.job_context import DaemonHandle
from queued.worker.loading.handlers import LoadedHandler
from queued.worker.loading.loader import program_of
from queued.worker.output.capture import Capture
from queued.worker.output.channel import Channel

_COMPLETED = Outcome(Kind.COMPLETED)
_MEMORY_SAMPLE_INTERVAL_NS = 5_000_000


class Worker:
    """The parts of a worker process that outlast its batches."""

    def __init__(
        self,
        channel: Channel,
        shared: SharedState,
        capture: Capture,
        handlers: dict[str, LoadedHandler],
        daemon: DaemonHandle,
    ) -> None:
        self.channel = channel
        self.shared = shared
        self.capture = capture
        self.handlers = handlers
        self.daemon = daemon
        self.program = program_of(handlers)
        self._sampled_at_ns = 0
        self._resident_bytes = 0

    def resident_bytes(self) -> int:
        if (now_ns := monotonic_ns()) - self._sampled_at_ns > _MEMORY_SAMPLE_INTERVAL_NS:
            self._sampled_at_ns = now_ns
            self._resident_bytes = processes.resident_bytes(os.getpid())
            self._resident_bytes += self.program.resident_bytes() if self.program else 0
        return self._resident_bytes


class BatchRun:
    """Iterate over it for each job that may still start, and `report` each before the next."""

    def __init__(self, worker: Worker, order: RunBatch) -> None:
        self._worker = worker
        self._order = order
        self._last_report: list[JobEnded] = []
        self._is_paused = False
        self._region = None if order.region is None else worker.shared.region(order.region)

    def __iter__(self) -> Iterator[tuple[LoadedHandler, Execution]]:
        worker, batch, jobs = self._worker, self._order.batch, self._order.jobs
        cells, program = worker.shared.cells, worker.program
        # Once one job has expired, the rest go back too. The next claim leaves out the expired.
        start_by = jobs.start_by()
        deadline_ns = int(min(self._order.deadline, start_by) * 1e9)
        is_ready = not program or program.is_ready(may_wait=True)
        if is_ready and cells[HALTED_UP_TO] < batch and monotonic() < start_by:
            worker.channel.send(BatchStarted(batch))
            now_ns = monotonic_ns()
            for position, handler in enumerate(map(worker.handlers.__getitem__, jobs.names)):
                yield handler, Execution(batch, jobs, position, now_ns)
                if self._is_paused:
                    break
                if program and not (position + 1 < len(jobs) and program.is_ready(may_wait=False)):
                    break
                if (now_ns := monotonic_ns()) >= deadline_ns or cells[HALTED_UP_TO] >= batch:
                    break
        ended = BatchEnded(batch, worker.resident_bytes(), bool(program and program.is_spent))
        worker.channel.send(*self._last_report, ended)

    def report(self, execution: Execution, outcome: Outcome | None) -> None:
        duration_ns = monotonic_ns() - execution.started_ns
        worker, position, region = self._worker, execution.position, self._region
        if worker.channel.forked:  # A handler's child has returned from the handler.
            os._exit(0)
        if worker.capture.partial_lines:
            worker.capture.flush(execution)
        if outcome or region is None:
            self._is_paused = bool(outcome and outcome.pause)
            ended = JobEnded(execution.batch, position, duration_ns, outcome or _COMPLETED)
            if position + 1 == len(execution.jobs):
                self._last_report.append(ended)  # One write then carries the batch's end too.
                return
            worker.channel.send(ended)
        if region is not None:
            region[position + 1] = duration_ns
            region[0] = position + 1
