"""For tests: makes time pass for the jobs that wait, by moving their times back."""

from __future__ import annotations

from datetime import timedelta

from queued.store.driver.statement import Operation, execute


def next_due_in() -> Operation[timedelta | None]:
    """How long it is until the next pending job is due or expires, or a pause ends."""
    [[wait]] = yield from execute(
        "select least(min(due_at) filter (where wait_state = 'scheduled' and isfinite(due_at)),"
        " min(expires_at), (select min(ends_at) from queued.pause"
        "  where ends_at > statement_timestamp() and isfinite(ends_at)))"
        " - statement_timestamp() from queued.pending"
    )
    return None if wait is None else max(wait, timedelta(0))


def advance(by: timedelta) -> Operation[None]:
    """Brings every job that is not due yet this much closer to its time, and to its expiry.

    Signals move with the timeouts, so that one that came in time still has. Pauses move too, and
    so does the end of each `unique_for`, also for finished jobs.
    """
    yield from execute("update queued.pause set ends_at = ends_at - %(by)s returning name", by=by)
    yield from execute(
        "with signals as (update queued.job_signal set sent_at = sent_at - %(by)s)"
        " update queued.step set wake_at = wake_at - %(by)s where wake_at is not null"
        " returning job_id",
        by=by,
    )
    yield from execute(
        "update queued.job set unique_until = unique_until - %(by)s"
        " where unique_until > statement_timestamp() returning id",
        by=by,
    )
    yield from execute(
        "with moved as (update queued.pending set expires_at = expires_at - %(by)s"
        "  where expires_at is not null)"
        " update queued.job set expires_at = expires_at - %(by)s,"
        "  debounce_until = debounce_until - %(by)s"
        " where id in (select id from queued.pending)"
        "  and num_nonnulls(expires_at, debounce_until) > 0 returning id",
        by=by,
    )
    yield from execute(
        "with moved as (update queued.pending set due_at = due_at - %(by)s"
        "  where wait_state <> 'ready' and due_at > statement_timestamp()"
        "  and isfinite(due_at) returning id),"
        " retries as (update queued.job_state set run_at = run_at - %(by)s"
        "  where id in (select id from moved) and run_at is not null returning id)"
        " update queued.job set run_at = run_at - %(by)s"
        " where id in (select id from moved except select id from retries) returning id",
        by=by,
    )
