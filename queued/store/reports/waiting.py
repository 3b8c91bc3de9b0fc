"""What a pending job waits for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from math import isfinite

from queued.model.job import Job, State
from queued.model.units import format_duration, format_seconds
from queued.protocol.steps import CHILDREN, SIGNAL
from queued.store.driver.statement import Operation, execute
from queued.store.queue.pauses import Kind, pauses
from queued.store.reports import relatives
from queued.store.reports.daemons import broken_handlers, daemons, queues_of, serving
from queued.store.reports.limits import reached_by_tenant, total_use
from queued.system.printable import first_few

_MAX_NAMED = 10


class Reason(StrEnum):
    """The kinds of thing that a pending job can wait for."""

    TIME = "time"
    PARENTS = "parents"
    SIGNAL = "signal"
    CHILDREN = "children"
    SERIAL_KEY = "serial_key"
    UNIQUE_KEY = "unique_key"
    DEBOUNCE_KEY = "debounce_key"
    EXPIRED = "expired"
    SCHEDULE = "schedule"
    PAUSE = "pause"
    LIMIT = "limit"
    TENANT_LIMIT = "tenant_limit"
    UNSERVED = "unserved"
    BROKEN = "broken"
    TURN = "turn"


@dataclass(frozen=True, slots=True)
class WaitCause:
    """One thing that holds a job back."""

    reason: Reason
    description: str  # follows the words "waits for"
    job_ids: Sequence[int] = ()


def awaits_event(waits: Sequence[WaitCause]) -> bool:
    """Whether a signal or a child will wake the job, so that its `run_at` is not when it is due."""
    return any(wait.reason in (Reason.SIGNAL, Reason.CHILDREN) for wait in waits)


def visible_waits(job: Job) -> Operation[list[WaitCause]]:
    """What the job's reader may know of its waits.

    Only an operator, who also gets the history, may see daemons, pauses and others' jobs.
    """
    if job.history is None or job.state is not State.PENDING:
        return []
    return (yield from waits_for(job.id))


def waits_for(job_id: int) -> Operation[list[WaitCause]]:
    """Everything that holds the job back. Empty unless it is pending."""
    rows = yield from execute(
        """select name, date_part('epoch', due_at) - date_part('epoch', now()), parents,
            has_its_key, first_in_line,
            serial_key, schedule, debounce_key, debounce_until - now(),
            expires_at <= now(), (select tenant from queued.job where id = %(id)s),
            (select run_if from queued.job where id = %(id)s), step, queue
        from queued.pending_waits where id = %(id)s""",
        id=job_id,
    )
    if not rows:
        return []
    name, due_in_s, parents, with_key, first, key, schedule = rows[0][:7]
    debounce_key, max_delay_left, has_expired, tenant, run_if, step, queue = rows[0][7:]
    if has_expired:
        return [
            WaitCause(Reason.EXPIRED, "a daemon to cancel it: it has expired, and will not start")
        ]
    able = serving(name, queue, (yield from daemons()))
    queues = queues_of(name, queue, able)
    waits = []
    if step is not None and due_in_s > 0:
        waits.append((yield from _suspension(job_id, step, due_in_s)))
    elif due_in_s > 0:
        left = format_seconds(due_in_s)
        words = f"its time, in {left}"
        if debounce_key is not None:
            words += f'; enqueueing the debounce key "{debounce_key}" again puts that off'
            if max_delay_left is not None and max_delay_left > timedelta(0):
                words += f", to {format_duration(max_delay_left)} from now at the latest"
        waits.append(WaitCause(Reason.TIME, words))
    if parents:
        words = f"{_jobs(parents)} to {'finish' if run_if else 'complete'}"
        waits.append(WaitCause(Reason.PARENTS, words, parents))
    if with_key and debounce_key is None:
        words = f"the end of job {with_key}, which has the same unique key"
        waits.append(WaitCause(Reason.UNIQUE_KEY, words, [with_key]))
    elif with_key:
        words = f'the end of job {with_key}, which has the same debounce key "{debounce_key}"'
        waits.append(WaitCause(Reason.DEBOUNCE_KEY, words, [with_key]))
    if first and key is not None:
        words = f'job {first}, the first in line for the serial key "{key}"'
        waits.append(WaitCause(Reason.SERIAL_KEY, words, [first]))
    elif first:
        words = f'the end of job {first}, since jobs of the schedule "{schedule}" do not overlap'
        waits.append(WaitCause(Reason.SCHEDULE, words, [first]))
    its_names = {Kind.HANDLER: [name], Kind.QUEUE: queues, Kind.TENANT: [tenant]}
    for paused in (yield from pauses()):
        is_named = any(paused.holds(kind) and paused.name in its_names[kind] for kind in its_names)
        if is_named or name in paused.handlers:
            pause = f"its {paused.kind}'s pause" if paused.kind else "a pause"
            if paused.ends_at:
                pause += f", at {paused.ends_at:%Y-%m-%d %H:%M:%S %Z} or after this command"
            words = f"the end of {pause}: `{paused.resume_command}`"
            waits.append(WaitCause(Reason.PAUSE, words))
    reached = yield from reached_by_tenant(name, tenant)
    waits += [WaitCause(Reason.TENANT_LIMIT, words) for words in reached]
    limits = [each for each in (yield from total_use()) if name in each.limit.handlers]
    waits += [
        WaitCause(Reason.LIMIT, f"{each.limit.subject}: {each}")
        for each in limits
        if each.is_reached
    ]
    if not queues:
        where = f' in the queue "{queue}"' if queue else ""
        words = f'a daemon: none that is running serves "{name}"{where}'
        waits.append(WaitCause(Reason.UNSERVED, words))
    if all(name in daemon.broken for daemon in able):
        broken = [each for each in broken_handlers(able) if each.name == name]
        waits += [WaitCause(Reason.BROKEN, f"a working handler: {each}") for each in broken]
    limit = "".join(f", within {each.limit.subject} ({each})" for each in limits)
    return waits or [WaitCause(Reason.TURN, f"its turn in the queue {' or '.join(queues)}{limit}")]


def _suspension(job_id: int, step: str, left_s: float) -> Operation[WaitCause]:
    [[kind]] = yield from execute(
        "select kind from queued.step where job_id = %(id)s and name = %(step)s",
        id=job_id,
        step=step,
    )
    if kind == CHILDREN:
        found = (yield from relatives.children(job_id, [step], _MAX_NAMED))[step]
        ids = found.first(_MAX_NAMED, ("running", "pending"))
        words = f'its children in the step "{step}": {found.unfinished:,} of {found.total:,}'
        named = f" ({_jobs(ids, found.unfinished)})" if ids else ""
        return WaitCause(Reason.CHILDREN, f"{words} unfinished{named}", ids)
    if kind == SIGNAL:
        limit = f", for {format_seconds(left_s)} more" if isfinite(left_s) else ""
        return WaitCause(Reason.SIGNAL, f'the signal "{step}"{limit}')
    return WaitCause(Reason.TIME, f'the end of the sleep "{step}", in {format_seconds(left_s)}')


def _jobs(ids: Sequence[int], total: int | None = None) -> str:
    return f"{'job' if len(ids) == 1 else 'jobs'} {first_few(ids, _MAX_NAMED, total)}"
