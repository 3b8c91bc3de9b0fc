"""Reads all that one worker reports, from its pipes and the shared state, as events in order."""

from __future__ import annotations

from collections.abc import Iterable

from queued.model.outcome import Kind
from queued.protocol import messages
from queued.protocol.messages import AbortAnswered, BatchEnded, JobEnded, JobOutput, RunBatch
from queued.protocol.output import Text
from queued.protocol.shared_state import REGIONS, SharedState
from queued.supervisor import events
from queued.supervisor.commands import StartBatch
from queued.supervisor.events import Event
from queued.supervisor.workers.output import OutputCollector
from queued.supervisor.workers.report_lines import ReportLines
from queued.supervisor.workers.sent_batch import SentBatch
from queued.system.pipes import PipeReader


class ReportReader:
    """It alone reads a worker's channels, so the order in which they are read is decided here."""

    def __init__(
        self, worker: int, pipe: PipeReader, shared: SharedState, output: OutputCollector
    ) -> None:
        self._worker = worker
        self._pipe = pipe
        self._shared = shared
        self._output = output
        self._lines = ReportLines()
        self._batches: dict[int, SentBatch] = {}
        self._regions: dict[int, int] = {}  # by batch
        self._free_regions = list(reversed(range(REGIONS)))
        self._events: list[Event] = []
        self._with_news: dict[SentBatch, None] = {}  # an ordered set
        self._has_started_a_batch = False
        self.has_loaded = False
        self.is_corrupt = False  # Something other than the worker has written to its pipe.

    def expect(self, start: StartBatch) -> RunBatch:
        """Begins to follow a batch, and returns the order to send."""
        index = region = None
        if len(start.jobs) > 1 and self._free_regions:
            index = self._regions[start.batch] = self._free_regions.pop()
            region = self._shared.region(index)
            region[0] = 0
        self._batches[start.batch] = SentBatch(start.batch, start.jobs.names[:], region)
        return RunBatch(start.batch, start.jobs, start.is_async, start.deadline, index)

    def most_jobs_left(self) -> int:
        """The most jobs that any one of its batches still has to run."""
        return max([batch.jobs_left for batch in self._batches.values()], default=0)

    def unstarted_handlers(self) -> set[str]:
        """The handlers of the worker's batches, if it has never started one."""
        batches = () if self._has_started_a_batch else self._batches.values()
        return {name for batch in batches for name in batch.names}

    def read_pipes(self) -> list[Event]:
        """What the pipes hold, with the completions in the shared state that came before it."""
        return self._read(())

    def read_all(self) -> list[Event]:
        """As `read_pipes`, with every completion in the shared state."""
        return self._read(self._batches[number] for number in self._regions)

    def close(self) -> list[Event]:
        """The last lines of a worker that has exited. It gives up its views of the shared state."""
        self._take_unlabelled(self._output.flush())
        self._batches.clear()
        self._regions.clear()
        return self._take_events()

    def _read(self, to_count: Iterable[SentBatch]) -> list[Event]:
        # A job writes to stdout, then to the pipe, and then to the shared state. These are read
        # backwards and handled forwards, so nothing is handled before what was written earlier.
        counts = [(batch, batch.shared_count()) for batch in to_count]
        reports = self._lines.feed(self._pipe.read())
        self._take_unlabelled(self._output.read())
        if self.is_corrupt or not all(map(self._take, reports)):
            self.is_corrupt = True
            self._pipe.close()
        else:
            for batch, count in counts:
                if batch.number in self._batches and count > batch.ended:
                    batch.advance_to(count)
                    self._with_news[batch] = None
        return self._take_events()

    def _take_events(self) -> list[Event]:
        found, self._events = self._events, []
        for batch in self._with_news:
            found += batch.take_events()
        self._with_news.clear()
        return found

    def _take(self, report: messages.Report | None) -> bool:
        """Returns False for a report that the worker cannot have sent."""
        if type(report) is JobOutput:
            self._take_output(report)
            return True
        if type(report) is JobEnded:
            return self._take_job_end(report)
        if type(report) is messages.Loaded and not self.has_loaded:
            self.has_loaded = True
            self._events.append(events.WorkerLoaded(self._worker, report))
            return True
        if report is None or isinstance(report, messages.Loaded):
            return False
        if batch := self._batches.get(report.batch or 0):
            if isinstance(report, BatchEnded | AbortAnswered):
                self._take_batch_end(batch, report)
            elif isinstance(report, messages.JobProgressed | messages.TimeoutSet):
                batch.advance_to(report.position)
                self._events += [*batch.take_events(), report]
            else:
                self._has_started_a_batch = True
                self._events.append(report)
        return True

    def _take_output(self, output: JobOutput) -> None:
        batch = self._batches.get(output.batch or 0)
        if batch and 0 <= output.position < len(batch.names):
            batch.advance_to(output.position)
            batch.add_output(output)
            self._with_news[batch] = None
        else:
            self._events.append(events.OutputWritten(None, [output]))
            if output.stream == "stderr":  # It may be the worker's own traceback.
                self._output.add_to_stderr_tail(output.line.encode() + b"\n")

    def _take_job_end(self, report: JobEnded) -> bool:
        number, position, duration_ns, outcome = report
        if not (batch := self._batches.get(number)):
            return True
        batch.advance_to(position)
        self._with_news[batch] = None
        if not position == batch.ended < len(batch.names):
            return False
        if position + 1 == len(batch.names):
            self._take_unlabelled(self._output.flush())
        if outcome.kind is Kind.COMPLETED and outcome.message is None:
            batch.complete_job(duration_ns, outcome.result)
            return True
        if outcome.kind is Kind.UNSTARTED and outcome.error:
            name, error = batch.names[position], str(outcome.error)
            self._events.append(events.CommandFailedToStart(self._worker, name, error))
        self._events += batch.end_job(report)
        return True

    def _take_batch_end(self, batch: SentBatch, report: BatchEnded | AbortAnswered) -> None:
        batch.advance_to(batch.shared_count())  # The worker reports no job of it after this.
        self._take_unlabelled(self._output.flush())
        self._events += [*batch.take_events(), report]
        self._with_news.pop(batch, None)
        if isinstance(report, BatchEnded) or report.stopped:
            del self._batches[batch.number]
            if batch.number in self._regions:
                self._free_regions.append(self._regions.pop(batch.number))

    def _take_unlabelled(self, lines: list[tuple[str, Text]]) -> None:
        """Output from outside Python is put down to a job only if no other can have written it."""
        if not lines:
            return
        only, *others = self._batches.values() or [None]
        if only and not others and only.jobs_left <= 1:
            for stream, text in lines:
                only.add_output(JobOutput(only.number, len(only.names) - 1, stream, "info", *text))
            self._with_news[only] = None
        else:
            written = [JobOutput(None, 0, stream, "info", *text) for stream, text in lines]
            self._events.append(events.OutputWritten(None, written))
