"""The log's account of jobs. An end is logged only once it is stored."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import Sequence

from queued.job import State
from queued.logs import log
from queued.outcome import Kind
from queued.store.queue.claims import Ending
from queued.supervisor.batch import Claimed, log_fields

_LINES_A_SECOND = 200
_RECOVERED = (Kind.CRASHED, Kind.ABANDONED, Kind.INTERRUPTED)
_UNASKED = {  # as queued.settle stores them
    "message": "The job failed.",
    "error": "The handler stopped as if cancelled, but nobody had asked it to",
}


class _Allowance:
    def __init__(self) -> None:
        self._ends = 0.0
        self._asked = self._left = 0

    def take(self, wanted: int) -> int:
        """A second that follows a flood allows none, so that a flood is one line a second."""
        if (now := time.monotonic()) >= self._ends:
            flooding = self._asked > _LINES_A_SECOND and now < self._ends + 1
            self._left = 0 if flooding else _LINES_A_SECOND
            self._ends, self._asked = now + 1, 0
        self._asked += wanted
        granted = min(wanted, self._left)
        self._left -= granted
        return granted


class Report:
    def __init__(self) -> None:
        self._starts = _Allowance()
        self._completions = _Allowance()
        self._folded: Counter[str] = Counter()

    def started(self, job: Claimed, *, insist: bool) -> bool:
        if logged := insist or bool(self._starts.take(1)):
            log.info("job.started", **log_fields(job))
        return logged

    def completed(self, jobs: Sequence[Claimed], durations_ms: Sequence[float]) -> None:
        told = self._completions.take(len(jobs))
        for job, took_ms in zip(jobs[:told], durations_ms, strict=False):
            log.info("job.completed", **log_fields(job), duration_ms=round(took_ms, 3))
        if told < len(jobs):
            if not self._folded:
                asyncio.get_running_loop().call_later(1, self.flush)
            self._folded.update([job.name for job in jobs[told:]])

    def flush(self) -> None:
        if self._folded:
            log.info("jobs.completed", count=self._folded.total(), handlers=dict(self._folded))
            self._folded.clear()


def ended(fields: dict[str, object], ending: Ending, state: State) -> None:
    """Any end but a completion. `state` is the one stored, which a cancellation may have set."""
    if ending.duration_ms is not None:
        fields["duration_ms"] = round(ending.duration_ms, 3)
    if ending.outcome in _RECOVERED:
        attempt = f"attempt {fields['attempt']} of {fields['max_attempts']}"
        log.warning(
            "job.recovered",
            **fields,
            cause=ending.error,
            state=state.value,
            message=f"Recovered after {attempt}" + (", which is not counted" * ending.refund),
        )
    if state is State.CANCELLED:
        log.info("job.cancelled", **fields)
    elif ending.outcome == Kind.WAITING:
        log.info("job.waiting", **fields, message=ending.message, delay_s=ending.delay_s)
    elif ending.outcome == Kind.CANCELLED:  # which the store has turned down
        log.error("job.failed", **fields, outcome=ending.outcome, **_UNASKED)
    elif state is State.FAILED:
        log.error("job.failed", **fields, **_cause(ending))
    elif ending.outcome is not None and (ending.outcome not in _RECOVERED or ending.delay_s):
        log.warning(
            "job.retrying", **fields, **_cause(ending), delay_s=round(ending.delay_s or 0, 3)
        )


def _cause(ending: Ending) -> dict[str, object]:
    cause = {"outcome": ending.outcome, "message": ending.message, "error": ending.error}
    return {**cause, "diagnostics": ending.diagnostics} if ending.diagnostics else {**cause}
