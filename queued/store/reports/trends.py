"""Each handler's figures over time, for charts."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from queued.store.driver.statement import Operation, execute
from queued.store.reports.job_stats import window_start


@dataclass(frozen=True, slots=True)
class TrendPoint:
    """The figures for one interval of a chart, each by handler."""

    at: datetime
    due: dict[str, float] = field(default_factory=dict)  # each one's own peak
    completed: dict[str, float] = field(default_factory=dict)
    failed: dict[str, float] = field(default_factory=dict)
    failed_attempts: dict[str, float] = field(default_factory=dict)
    ran: dict[str, float] = field(default_factory=dict)  # finished jobs that had started
    duration_ms: dict[str, float] = field(default_factory=dict)  # the sum over those jobs
    mean_wait_s: dict[str, float] = field(default_factory=dict)

    def raise_peak(self, due: Mapping[str, float]) -> None:
        """Takes each handler's backlog as its peak in the interval, if it is its largest so far."""
        for name, jobs in due.items():
            self.due[name] = max(jobs, self.due.get(name, 0))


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
    """Stores a sample. Each handler's peak is kept by the minute, and after 2 h by the hour."""
    yield from execute(
        """with expired as (
            delete from queued.backlog_sample where minute < now() - interval '8 days'
        ), aged as (
            delete from queued.backlog_sample
            where minute between now() - interval '7 days 23 hours' and now() - interval '2 hours'
                and minute <> date_bin('1 hour', minute, 'epoch')
            returning date_bin('1 hour', minute, 'epoch') as minute, due
        )
        insert into queued.backlog_sample as s
        select minute, jsonb_object_agg(key, jobs) from (
            select minute, key, max(value::bigint) as jobs
            from (table aged union all select date_trunc('minute', now()), %(due)s::jsonb) samples,
                jsonb_each_text(due)
            group by minute, key) peaks
        group by minute order by minute
        on conflict (minute) do update set due = s.due || (
            select coalesce(jsonb_object_agg(key, value), '{}') from jsonb_each(excluded.due)
            where value > coalesce(s.due -> key, '0'))
        where not s.due @> excluded.due""",
        due=json.dumps(due),
    )
