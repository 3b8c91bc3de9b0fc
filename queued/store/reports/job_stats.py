"""Statistics of finished jobs. They come from the table `job_stats`, so purged jobs still count.

That table keeps minutes for two hours, hours for eight days, and then only a total. Its rows with
the state `pending` count the attempts that failed and left their job to be retried.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import accumulate, groupby
from typing import Any

from queued.store.driver.statement import Operation, execute


@dataclass(frozen=True, slots=True)
class Finished:
    """Counts and durations of one handler's finished jobs."""

    completed: int = 0
    failed: int = 0
    cancelled: int = 0
    duration_ms: float = 0  # the sum over last attempts
    waited_ms: float = 0  # the sum, from being due to starting
    histogram: Sequence[int] = ()  # cumulative counts for `bounds_ms`, then the total
    bounds_ms: Sequence[float] = ()
    failed_attempts: int = 0  # one for each failed job, and each attempt that led to a retry

    @property
    def ran(self) -> int:
        return self.histogram[-1] if self.histogram else 0

    @property
    def mean_duration_ms(self) -> float | None:
        return self.duration_ms / self.ran if self.ran else None

    @property
    def mean_wait_ms(self) -> float | None:
        return self.waited_ms / self.ran if self.ran else None

    def under_ms(self, share: float) -> float | None:
        """The lowest bound that this share of the jobs stayed under, if there is one."""
        pairs = zip(self.bounds_ms, self.histogram, strict=False)
        return next((bound for bound, jobs in pairs if 0 < jobs >= share * self.ran), None)


def window_start(last: timedelta) -> Operation[datetime]:
    """When the `last` period began, rounded down to the minute or hour that is kept for then."""
    unit = timedelta(minutes=1) if last < timedelta(hours=2) else timedelta(hours=1)
    [[start]] = yield from execute(
        "select date_bin(%(unit)s, now() - %(last)s::interval, 'epoch')", unit=unit, last=last
    )
    in_utc: datetime = start.astimezone(UTC)
    return in_utc


def totals(last: timedelta | None = None) -> Operation[dict[str, Finished]]:
    """Each handler's totals for the `last` period, or for all time. Those never decrease."""
    [[bounds]] = yield from execute("select queued.duration_bounds_ms()")
    start = None if last is None else (yield from window_start(last))
    rows = yield from execute(
        """select name, state::text, bucket, sum(jobs)::bigint, sum(duration_ms), sum(waited_ms)
        from queued.job_stats
        where period >= coalesce(%(start)s::timestamptz, '-infinity')
        group by 1, 2, 3 order by 1""",
        start=start,
    )
    return _by_name(rows, bounds)


def _by_name(rows: Sequence[Sequence[Any]], bounds: list[float]) -> dict[str, Finished]:
    found = {}
    for key, group in groupby(rows, lambda row: row[0]):
        states = dict.fromkeys(("completed", "failed", "cancelled", "pending"), 0)
        buckets = [0] * (len(bounds) + 1)
        duration_ms = waited_ms = 0.0
        for _, state, bucket, jobs, duration, waited in group:
            states[state] += jobs
            if bucket >= 0:
                buckets[bucket] += jobs
                duration_ms += duration
                waited_ms += waited
        retries = states.pop("pending")
        found[key] = Finished(
            **states,
            duration_ms=duration_ms,
            waited_ms=waited_ms,
            histogram=list(accumulate(buckets)),
            bounds_ms=bounds,
            failed_attempts=states["failed"] + retries,
        )
    return found
