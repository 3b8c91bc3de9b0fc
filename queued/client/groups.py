"""Each method of `client.group(key)`, written once as an operation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Protocol

from queued.client import calls
from queued.client.caller import Caller
from queued.model.job import State
from queued.store.driver.statement import Operation
from queued.store.queue import bulk, retries
from queued.store.queue.selection import Selection
from queued.store.reports import groups

_CANCEL_ROUNDS = 3


class GroupCaller(Caller, Protocol):
    """A client, and the group that it has named."""

    key: str


def counts(group: GroupCaller) -> Operation[dict[str, int]]:
    """How many of the jobs are in each state. A job that was retried counts once, as its retry."""
    is_owners_own = _members(group).has_own_group
    return (yield from groups.counts(group.key, group.owner, is_owners_own=is_owners_own))


def wait(
    group: GroupCaller, timeout: float | timedelta | str | None = None
) -> Operation[dict[str, int]]:
    """Waits until every job is final and returns the counts, or raises WaitTimeout.

    An empty group is final.
    """

    def look() -> Operation[dict[str, int] | str]:
        if not (yield from bulk.any_match(replace(_members(group), final=False))):
            found = yield from counts(group)
            if not any(jobs for state, jobs in found.items() if not State(state).final):
                return found
        return f"The group {group.key!r} still has unfinished jobs"

    def explain() -> Operation[str]:
        oldest = yield from bulk.matching(replace(_members(group), state=State.PENDING), 1)
        return (yield from calls.why_pending(group, oldest[0])) if oldest else ""

    if timeout != 0:
        yield from calls.refuse_own_queue(_members(group))
    return (yield from calls.poll(look, explain, timeout))


def cancel(group: GroupCaller, by: str | None = None, *, force: bool = False) -> Operation[int]:
    """Cancels the pending jobs and asks the running ones to stop. Returns how many there were.

    Whatever the running ones still enqueue into the group is cancelled too. Each transaction
    cancels 500 jobs.
    """
    by = calls.canceller(group, by, force)
    live = replace(_members(group), final=False)
    done: set[int] = set()
    for _ in range(_CANCEL_ROUNDS):  # A running member may have enqueued more just before.
        ids = [job_id for job_id in (yield from bulk.matching(live)) if job_id not in done]
        for batch in _batches((yield from bulk.in_cancel_order(ids, live))):
            done.update((yield from bulk.cancel(batch, live, by, force=force)))
        if not ids:
            break
    return len(done)


def retry(group: GroupCaller, *, cancelled: bool = False) -> Operation[int]:
    """Retries the failed jobs, and with `cancelled` those too. Returns how many it retried.

    The dependants that were cancelled because of them are also retried.
    """
    ids: list[int] = []
    for state in (State.FAILED, State.CANCELLED) if cancelled else (State.FAILED,):
        ids += yield from groups.latest_in_state(replace(_members(group), retried=None), state)
    done = 0
    for batch in _batches(sorted(set(ids))):
        answers = yield from retries.retry_many(batch, None, [0] * len(batch))
        done += sum(answer.retried_as is not None for answer in answers)
    return done


def _members(group: GroupCaller) -> Selection:
    if group.owner is None:
        return Selection(group=group.key, has_own_group=False, retried=False)
    return Selection(group=group.key, owner=group.owner, retried=False)


def _batches(ids: Sequence[int]) -> Iterator[Sequence[int]]:
    return (ids[start : start + bulk.BATCH] for start in range(0, len(ids), bulk.BATCH))
