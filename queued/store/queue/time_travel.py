"""For tests: makes time pass for the jobs that wait, by moving their times back."""

from __future__ import annotations

from datetime import timedelta

from queued.store.driver.statement import Operation, execute


def next_due_in() -> Operation[timedelta | None]:
    """How long it is until the next scheduled job is due, if there is one."""
    [[wait]] = yield from execute(
        "select min(due_at) - statement_timestamp() from queued.pending"
        " where wait_state = 'scheduled'"
    )
    return None if wait is None else max(wait, timedelta(0))


def advance(by: timedelta) -> Operation[None]:
    """Brings every job that is not due yet this much closer to its time."""
    yield from execute(
        "with moved as (update queued.pending set due_at = due_at - %(by)s"
        "  where wait_state <> 'ready' and due_at > statement_timestamp() returning id),"
        " retries as (update queued.job_state set run_at = run_at - %(by)s"
        "  where id in (select id from moved) and run_at is not null returning id)"
        " update queued.job set run_at = run_at - %(by)s"
        " where id in (select id from moved except select id from retries) returning id",
        by=by,
    )
