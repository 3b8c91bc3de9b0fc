"""Follows one batch through its jobs, from what its worker has reported. It has no I/O."""

from __future__ import annotations

from queued.protocol.messages import JobOutput
from queued.supervisor.events import Event, JobsCompleted, OutputWritten


class SentBatch:
    """Jobs end in order, so their positions put the pipe and the shared state in one order.

    Output and completions gather until `take_events`, because one event for many quick jobs costs
    far less than one for each.
    """

    def __init__(self, number: int, names: list[str], region: memoryview | None) -> None:
        self.number = number
        self.names = names
        self.ended = 0  # How many of its jobs are known to have ended.
        self._region = region
        self._durations_ns: list[int] = []
        self._results: list[str | None] = []
        self._output: list[JobOutput] = []

    @property
    def jobs_left(self) -> int:
        """How many jobs are not known to have ended."""
        return len(self.names) - self.ended

    def shared_count(self) -> int:
        """How many jobs have ended by the shared state, which may be ahead of what we have read."""
        return 0 if self._region is None else self._region[0]

    def advance_to(self, position: int) -> None:
        """The pipe has no more about the jobs before this one, so the rest have returned None."""
        if self.ended < position <= len(self.names) and self._region is not None:
            self._durations_ns += self._region[self.ended + 1 : position + 1].tolist()
            self._results += [None] * (position - self.ended)
            self.ended = position

    def add_output(self, output: JobOutput) -> None:
        """Any of its jobs may have written this."""
        self._output.append(output)

    def complete_job(self, duration_ns: int, result: str | None) -> None:
        """The current job has completed, with no message."""
        self._durations_ns.append(duration_ns)
        self._results.append(result)
        self.ended += 1

    def end_job(self, report: Event) -> list[Event]:
        """The current job has ended in another way. Returns all events up to that report."""
        found = [*self.take_events(), report]
        self.ended += 1
        return found

    def take_events(self) -> list[Event]:
        """What has gathered. A job's output comes after the ends before it, and before its own."""
        found: list[Event] = []
        if of_ended := [each for each in self._output if each.position < self.ended]:
            found.append(OutputWritten(self.number, of_ended))
        if self._durations_ns:
            found.append(JobsCompleted(self.number, self._durations_ns, self._results))
        if of_current := [each for each in self._output if each.position >= self.ended]:
            found.append(OutputWritten(self.number, of_current))
        self._durations_ns, self._results, self._output = [], [], []
        return found
