"""Each handler's figures over time, for charts."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from queued.store.driver.statement import Operation, execute
from queued.store.reports.job_stats import window_start

# The jobs of all handlers in a sample. The sample with the most is the peak of its interval.
_SIZE = "(select coalesce(sum(value::bigint), 0) from jsonb_each_text({}.due))"


@dataclass(frozen=True, slots=True)
class TrendPoint:
    """The figures for one interval of a chart, each by handler."""

    at: datetime
    due: dict[str, float] = field(default_factory=dict)  # at the interval's peak
    completed: dict[str, float] = field(default_factory=dict)
    failed: dict[str, float] = field(default_factory=dict)
    failed_attempts: dict[str, float] = field(default_factory=dict)
    ran: dict[str, float] = field(default_factory=dict)  # finished jobs that had started
    duration_ms: dict[str, float] = field(default_factory=dict)  # the sum over those jobs
    mean_wait_s: dict[str, float] = field(default_factory=dict)

    def raise_peak(self, due: Mapping[str, float]) -> None:
        """Takes this backlog as the interval's peak, if it is the largest so far."""
        if sum(due.values()) > sum(self.due.values()):
            self.due.clear()
            self.due.update(due)


def trends(
    last: timedelta, step: timedelta, only: str | None = None
) -> Operation[list[TrendPoint]]:
    """Divides the time that `totals(last)` covers into intervals, for one handler or all.

    The last interval is still in progress. Data older than two hours is kept only by the hour.
    """
    start = yield from window_start(last)
    steps = [TrendPoint(start + step * place) for place in range(last // step + 1)]
    span = {"step": step, "start": start, "end": steps[-1].at + step}
    finished = yield from execute(
        """select date_bin(%(step)s, period, %(start)s), name,
            sum(jobs) filter (where state = 'completed'), sum(jobs) filter (where state = 'failed'),
            sum(jobs) filter (where state in ('failed', 'pending')),
            sum(jobs) filter (where bucket >= 0), sum(duration_ms) filter (where bucket >= 0),
            sum(waited_ms) filter (where bucket >= 0) / sum(jobs) filter (where bucket >= 0) / 1000
        from queued.job_stats where period >= %(start)s and period < %(end)s group by 1, 2""",
        **span,
    )
    for at, name, *values in finished:
        point = steps[(at - start) // step]
        figures = (
            point.completed,
            point.failed,
            point.failed_attempts,
            point.ran,
            point.duration_ms,
            point.mean_wait_s,
        )
        for figure, value in zip(figures, values, strict=True):
            if value is not None and only in (None, name):
                figure[name] = float(value)
    samples = yield from execute(
        "select minute, due from queued.backlog_sample"
        " where minute >= %(start)s and minute < %(end)s",
        **span,
    )
    for at, due in samples:
        shown = {name: jobs for name, jobs in due.items() if only in (None, name)}
        steps[(at - start) // step].raise_peak(shown)
    return steps


def record_backlog(due: Mapping[str, int]) -> Operation[None]:
    """Stores a sample. Each minute's peak is kept for two hours, and each hour's for eight days."""
    yield from execute(
        f"""with thinned as (
            delete from queued.backlog_sample
            where minute < now() - interval '8 days' or minute in (
                select minute from (
                    select minute, row_number() over (
                        partition by date_bin('1 hour', minute, 'epoch')
                        order by {_SIZE.format("s")} desc, minute) as place
                    from queued.backlog_sample s where minute < now() - interval '2 hours'
                ) ranked where place > 1)
        )
        insert into queued.backlog_sample as s values (date_trunc('minute', now()), %(due)s::jsonb)
        on conflict (minute) do update set due = excluded.due
        where {_SIZE.format("excluded")} > {_SIZE.format("s")}""",
        due=json.dumps(due),
    )
