"""Lays out a workflow's steps on one axis of time."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime

from queued.model.job import Job
from queued.protocol.steps import CALL, SLEEP
from queued.store.reports.steps import FailedStep, StepList, StoredStep

_MIN_WIDTH = 1  # percent, so that a short step beside a long sleep can be seen


@dataclass(frozen=True, slots=True)
class Row:
    """One step. It has no stored step if it has failed, and the handler did not go on."""

    name: str
    kind: str
    status: str  # completed, waiting, handled, failed, or unfinished if its job has ended first
    step: StoredStep | None
    start: datetime
    end: datetime  # now, while it waits
    is_timed: bool = True

    @property
    def duration_s(self) -> float | None:
        return (self.end - self.start).total_seconds() if self.is_timed else None


@dataclass(frozen=True, slots=True)
class Timeline:
    """Rows in the order in which they started, and the stretch of time that they cover."""

    rows: list[Row]
    start: datetime
    end: datetime

    def bar(self, row: Row) -> tuple[float, float]:
        """Where the row's bar starts, and its width, in percent."""
        if self.start == self.end:
            return 0, _MIN_WIDTH
        whole = self.end - self.start
        width = max(100 * (row.end - row.start) / whole, _MIN_WIDTH)
        left = min(100 * (row.start - self.start) / whole, 100 - width)
        return round(left, 1), round(width, 1)


def timeline_of(job: Job, steps: StepList, *, is_last_page: bool) -> Timeline | None:
    """Returns None if there is no step to show."""
    now, failed = job.finished_at or datetime.now(UTC), steps.failed
    rows = [_row(step, now, job.state.final, failed) for step in steps.steps]
    if failed and failed.started_at and is_last_page and all(r.name != failed.name for r in rows):
        rows.append(Row(failed.name, CALL, "failed", None, failed.started_at, failed.ended_at))
    if not rows:
        return None
    rows.sort(key=lambda row: row.start)
    return Timeline(rows, rows[0].start, max(row.end for row in rows))


def _row(step: StoredStep, now: datetime, is_final: bool, failed: FailedStep | None) -> Row:
    start, end = step.started_at or step.stored_at, step.ended_at
    if end is None or (step.kind == SLEEP and end > now):
        status, end = "unfinished" if is_final else "waiting", max(now, start)
    elif failed and failed.name == step.name:
        status = "failed"
    else:
        status = "handled" if step.error else "completed"
    return Row(step.name, step.kind, status, step, start, end, step.started_at is not None)
