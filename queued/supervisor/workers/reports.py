"""Turns a worker's reports, from its pipe and from the shared state, into events in order."""

from __future__ import annotations

import typing
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby

import msgspec

from queued.model.outcome import Kind
from queued.protocol import messages
from queued.protocol.messages import AbortAnswered, BatchEnded, JobEnded, JobOutput, RunBatch
from queued.protocol.output import Text
from queued.protocol.shared_state import REGIONS, SharedState
from queued.supervisor import events
from queued.supervisor.commands import StartBatch
from queued.supervisor.events import Event
from queued.supervisor.workers.output import OutputCollector

_REPORT_TYPES = {report.__name__: report for report in typing.get_args(messages.Report)}
_decode_line = msgspec.json.Decoder(tuple[str, msgspec.Raw]).decode
_DECODERS = {name: msgspec.json.Decoder(type_).decode for name, type_ in _REPORT_TYPES.items()}


class MalformedReport(Exception):
    """Something other than the worker has written to its pipe."""


@dataclass(slots=True)
class _SentBatch:
    names: list[str]
    region: int | None
    ended: int = 0  # How many of its jobs have been reported to have ended.


class ReportReader:
    def __init__(self, worker: int, shared: SharedState, output: OutputCollector) -> None:
        self._worker = worker
        self._shared = shared
        self._output = output
        self._free_regions = list(reversed(range(REGIONS)))
        self._unread = bytearray()
        self.has_loaded = False
        self._has_started_a_batch = False
        self.batches: dict[int, _SentBatch] = {}
        self.events: list[Event] = []  # The caller takes these.

    def expect(self, start: StartBatch) -> RunBatch:
        has_region = len(start.jobs) > 1 and self._free_regions
        region = self._free_regions.pop() if has_region else None
        if region is not None:
            self._shared.region(region)[0] = 0
        self.batches[start.batch] = _SentBatch(start.jobs.names[:], region)
        return RunBatch(start.batch, start.jobs, start.is_async, start.deadline, region)

    def ended_counts(self) -> dict[int, int]:
        """Call this before reading the pipe, which then holds every report that it counts."""
        regions = ((number, sent.region) for number, sent in self.batches.items())
        return {n: self._shared.region(region)[0] for n, region in regions if region is not None}

    def most_jobs_left(self) -> int:
        return max([len(sent.names) - sent.ended for sent in self.batches.values()], default=0)

    def feed(self, data: bytes) -> None:
        """The events that come before a malformed line are kept."""
        self._unread += data
        if b"\n" not in data:
            return
        *lines, self._unread = self._unread.split(b"\n")
        reports = _decode_until_malformed(lines)
        for source, run in groupby(reports, _source_if_only_stored):
            if source:  # One event for all of these lines costs far less than one for each.
                outputs = typing.cast(list[JobOutput], list(run))
                self._take(outputs[0]._replace(line="\n".join([each.line for each in outputs])))
            else:
                for report in run:
                    self._take(report)
        if len(reports) < len(lines):
            raise MalformedReport

    def _take(self, report: messages.Report) -> None:
        if type(report) is JobEnded and report.batch in self.batches:
            self._take_job_end(report)
        elif isinstance(report, messages.Loaded):
            if self.has_loaded:
                raise MalformedReport
            self.has_loaded = True
            self.events.append(events.WorkerLoaded(self._worker, report))
        elif report.batch not in self.batches:
            if isinstance(report, JobOutput):
                self.events.append(report._replace(batch=None))
                if report.stream == "stderr":  # It may be the worker's own traceback.
                    self._output.add_to_stderr_tail(report.line.encode() + b"\n")
        elif isinstance(report, messages.BatchStarted):
            self._has_started_a_batch = True
            self.events.append(report)
        elif isinstance(report, BatchEnded | AbortAnswered):
            self._take_batch_end(report)
        else:
            assert report.batch is not None
            self.take_completions(report.batch, report.position)
            self.events.append(report)

    def _take_job_end(self, report: JobEnded) -> None:
        sent, outcome = self.batches[report.batch], report.outcome
        self.take_completions(report.batch, report.position)
        if not report.position == sent.ended < len(sent.names):
            raise MalformedReport
        sent.ended += 1
        if sent.ended == len(sent.names):
            self.take_unlabelled(self._output.flush())
        if outcome.kind is Kind.COMPLETED and outcome.message is None:
            return self._add_completions(report.batch, [report.duration_ns], [outcome.result])
        if outcome.kind is Kind.UNSTARTED:
            name = sent.names[report.position]
            self.events.append(events.CommandFailedToStart(self._worker, name, str(outcome.error)))
        self.events.append(report)

    def _take_batch_end(self, report: BatchEnded | AbortAnswered) -> None:
        region = self.batches[report.batch].region
        if region is not None:
            self.take_completions(report.batch, self._shared.region(region)[0])
        self.take_unlabelled(self._output.flush())
        self.events.append(report)
        if isinstance(report, BatchEnded) or report.stopped:
            del self.batches[report.batch]
            self._free_regions += [] if region is None else [region]

    def take_completions(self, batch: int, count: int) -> None:
        """The jobs before `count` that the pipe has not reported have returned None."""
        sent = self.batches.get(batch)
        if sent and sent.region is not None and sent.ended < count <= len(sent.names):
            durations_ns = self._shared.region(sent.region)[sent.ended + 1 : count + 1].tolist()
            sent.ended = count
            self._add_completions(batch, durations_ns, [None] * len(durations_ns))

    def _add_completions(
        self, batch: int, durations_ns: list[int], results: list[str | None]
    ) -> None:
        last = self.events[-1] if self.events else None
        if isinstance(last, events.JobsCompleted) and last.batch == batch:
            last.durations_ns.extend(durations_ns)
            last.results.extend(results)
        else:
            self.events.append(events.JobsCompleted(batch, durations_ns, results))

    def take_unlabelled(self, lines: list[tuple[str, Text]]) -> None:
        """Output from outside Python is put down to a job only if no other can have written it."""
        if not lines:
            return
        batch, position = None, 0
        if len(self.batches) == 1:
            [(number, sent)] = self.batches.items()
            if sent.ended >= len(sent.names) - 1:
                batch, position = number, len(sent.names) - 1
        self.events += [JobOutput(batch, position, stream, "info", *text) for stream, text in lines]

    def unstarted_handlers(self) -> set[str]:
        """The handlers of the worker's batches, if it has never started one."""
        batches = () if self._has_started_a_batch else self.batches.values()
        return {name for sent in batches for name in sent.names}


def _decode_until_malformed(lines: list[bytearray]) -> list[messages.Report]:
    reports = []
    with suppress(msgspec.MsgspecError, KeyError, UnicodeError, RecursionError):
        for name, fields in map(_decode_line, lines):
            reports.append(_DECODERS[name](fields))
    return reports


def _source_if_only_stored(report: messages.Report) -> tuple[int | None, int, str] | None:
    """The job and the stream of a plain line of output that is not for the log."""
    if type(report) is JobOutput and report.destination == "store" and not report.details:
        return report.batch, report.position, report.stream
    return None
