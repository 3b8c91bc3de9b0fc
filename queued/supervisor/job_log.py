"""The log's account of jobs. An end is logged only once it is stored."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Sequence
from typing import Any

from queued.logs import log
from queued.model.job import State
from queued.model.lifecycle import UNREQUESTED_CANCELLATION
from queued.model.outcome import Kind
from queued.protocol.jobs import JobList, JobRecord
from queued.protocol.messages import JobOutput
from queued.store.queue.attempts import AttemptResult
from queued.store.queue.leases import HeldJob
from queued.supervisor.claimed import Claim
from queued.system.rate_limiter import RateLimiter

_RECOVERED = (Kind.CRASHED, Kind.ABANDONED, Kind.INTERRUPTED)
# A handler's fields cannot take these names, even on a line that lacks them.
_RESERVED_FIELDS = frozenset(
    {"timestamp", "level", "event", "job_id", "handler", "attempt", "max_attempts", "meta"}
    | {"traceback", "exception", "exc_info", "self", "method_name"}  # structlog uses the last four.
)


def fields(job: JobRecord | HeldJob) -> dict[str, object]:
    return {
        "job_id": job.id,
        "handler": job.name,
        "attempt": job.attempt,
        "max_attempts": job.max_attempts,
        **({"meta": job.meta} if job.meta else {}),
    }


def output(claim: Claim, jobs: JobList, lines: list[JobOutput]) -> None:
    """Logs what these jobs have written."""
    for written in lines:
        if written.destination != "store":
            _output(fields(claim.job(jobs, written.position).record), written)


def stray_output(lines: list[JobOutput]) -> None:
    """Logs what no job is known to have written."""
    for written in lines:
        if written.destination != "store":
            _output({}, written)


def _output(event: dict[str, object], written: JobOutput) -> None:
    event["stream"], event["line"] = written.stream, written.line
    if written.logger is not None:
        event["logger"] = written.logger
    if details := written.details:
        if details.traceback:
            event["traceback"] = details.traceback
        for name, value in (details.extra | details.named).items():
            while name in event or name in _RESERVED_FIELDS:
                name = f"extra_{name}"
            event[name] = value
    getattr(log, written.level)("job.output", **event)


def cancelled_by_parents(jobs: list[dict[str, Any]] | None) -> None:
    for job in jobs or ():
        log.info(
            "job.cancelled",
            job_id=job["id"],
            handler=job["name"],
            attempt=0,
            message=job["message"],
        )


class CompletionLog:
    """Logs each completion, or in a flood one line a second."""

    def __init__(self) -> None:
        self._lines = RateLimiter(200, quiet_after_flood=True)
        self._unlogged: Counter[str] = Counter()

    def add(self, job: JobRecord, duration_ms: float) -> None:
        if self._lines.take(1):
            _completed(job, duration_ms)
        else:
            self._count([job.name])

    def add_all(self, claim: Claim, jobs: JobList, durations_ns: Sequence[int]) -> None:
        logged = self._lines.take(len(jobs))
        for position in range(logged):
            _completed(claim.job(jobs, position).record, durations_ns[position] / 1e6)
        self._count(jobs.names[logged:])

    def _count(self, names: list[str]) -> None:
        if names and not self._unlogged:
            asyncio.get_running_loop().call_later(1, self.flush)
        self._unlogged.update(names)

    def flush(self) -> None:
        if self._unlogged:
            log.info("jobs.completed", count=self._unlogged.total(), handlers=dict(self._unlogged))
            self._unlogged.clear()


def _completed(job: JobRecord, duration_ms: float) -> None:
    log.info("job.completed", **fields(job), duration_ms=round(duration_ms, 3))


def ended(job: JobRecord | HeldJob, result: AttemptResult, state: State) -> None:
    """Any end but a completion. `state` is the one stored, which a cancellation may have set."""
    common = fields(job)
    if result.duration_ms is not None:
        common["duration_ms"] = round(result.duration_ms, 3)
    if result.outcome in _RECOVERED:
        attempt = f"attempt {job.attempt} of {job.max_attempts}"
        log.warning(
            "job.recovered",
            **common,
            cause=result.error,
            state=state.value,
            message=f"Recovered after {attempt}" + (", which is not counted" * result.refund),
        )
    if state is State.CANCELLED:
        log.info("job.cancelled", **common)
    elif result.outcome == Kind.WAITING:
        common |= {"step": result.waits_for} if result.waits_for else {}
        log.info("job.waiting", **common, message=result.message, delay_s=result.delay_s)
    elif result.outcome == Kind.CANCELLED:
        message, error = UNREQUESTED_CANCELLATION.message, UNREQUESTED_CANCELLATION.error
        log.error("job.failed", **common, outcome=result.outcome, message=message, error=error)
    elif state is State.FAILED:
        log.error("job.failed", **common, **_cause(result))
    elif result.outcome is not None and (result.outcome not in _RECOVERED or result.delay_s):
        delay_s = round(result.delay_s or 0, 3)
        log.warning("job.retrying", **common, **_cause(result), delay_s=delay_s)


def _cause(result: AttemptResult) -> dict[str, object]:
    extra = {"diagnostics": result.diagnostics} if result.diagnostics else {}
    return {"outcome": result.outcome, "message": result.message, "error": result.error, **extra}
