"""Each handler's figures over time, for charts."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from queued.store.driver.statement import Operation, execute


@dataclass(frozen=True, slots=True)
class TrendPoint:
    """The figures for one interval of a chart, each by handler."""

    at: datetime
    due: dict[str, float] = field(default_factory=dict)  # at the step's last sample
    completed: dict[str, float] = field(default_factory=dict)
    failed: dict[str, float] = field(default_factory=dict)
    mean_wait_s: dict[str, float] = field(default_factory=dict)


def trends(step: timedelta, count: int, only: str | None = None) -> Operation[list[TrendPoint]]:
    """Returns `count` intervals, for one handler or all. The last one is still in progress.

    Data older than two hours is kept only by the hour.
    """
    [[newest]] = yield from execute("select date_bin(%(step)s, now(), 'epoch')", step=step)
    starts = [newest.astimezone(UTC) - step * back for back in reversed(range(count))]
    steps = {at.timestamp(): TrendPoint(at) for at in starts}
    span = {"step": step, "first": starts[0], "end": starts[-1] + step}
    finished = yield from execute(
        """select date_part('epoch', date_bin(%(step)s, period, 'epoch')), name,
            sum(jobs) filter (where state = 'completed'), sum(jobs) filter (where state = 'failed'),
            sum(waited_ms) filter (where bucket >= 0) / sum(jobs) filter (where bucket >= 0) / 1000
        from queued.job_stats where period >= %(first)s and period < %(end)s group by 1, 2""",
        **span,
    )
    for at, name, *values in finished:
        figures = (steps[at].completed, steps[at].failed, steps[at].mean_wait_s)
        for figure, value in zip(figures, values, strict=True):
            if value is not None and only in (None, name):
                figure[name] = float(value)
    samples = yield from execute(
        """select distinct on (1) date_part('epoch', date_bin(%(step)s, minute, 'epoch')), due
        from queued.backlog_sample where minute >= %(first)s and minute < %(end)s
        order by 1, minute desc""",
        **span,
    )
    for at, due in samples:
        steps[at].due.update({name: jobs for name, jobs in due.items() if only in (None, name)})
    return list(steps.values())


def record_backlog(due: Mapping[str, int]) -> Operation[None]:
    """Stores a sample. Samples are kept by minute for two hours, and by hour for eight days."""
    yield from execute(
        """with thinned as (
            delete from queued.backlog_sample old
            where minute < now() - interval '8 days'
                or minute < now() - interval '2 hours' and exists (
                    select from queued.backlog_sample where minute > old.minute
                        and minute < date_bin('1 hour', old.minute, 'epoch') + interval '1 hour')
        )
        insert into queued.backlog_sample values (date_trunc('minute', now()), %(due)s::jsonb)
        on conflict (minute) do update set due = excluded.due""",
        due=json.dumps(due),
    )
