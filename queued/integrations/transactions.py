"""Records which jobs use each open transaction of a library, and says when to roll it back."""

from __future__ import annotations

import asyncio
import logging
import re
import threading
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet, ref

from queued import integrations
from queued.errors import QueuedError
from queued.integrations import Attempt, AttemptedJob
from queued.integrations.threads import is_at_work
from queued.model.calling_job import RunningStep, current_branch, current_step

_WRITE = re.compile(
    r"(\s|--.*\n|/\*([^*]|\*(?!/))*\*/)*(with\b[\s\S]*[()]\s*)?"
    r"(insert|update|delete|merge|replace|create|alter|drop|truncate)\b",
    re.IGNORECASE,
)
# What a client runs for `connection=`, and the SQL API under its default name.
_QUEUE_WRITE = re.compile(
    r'select .*?("\.(submit|cancel)|\bqueued\.(enqueue|signal|cancel|reschedule))\w*\('
)


def is_write(statement: object) -> bool:
    """Whether SQL changes data, as far as its keywords show."""
    return bool(_WRITE.match(text := str(statement)) or _QUEUE_WRITE.match(text))


class Use(NamedTuple):
    """Where a transaction was used, and for which job."""

    job: AttemptedJob | None
    thread: threading.Thread
    task: ref[asyncio.Task[Any]] | None  # A task's traceback would keep the session alive.
    loop: asyncio.AbstractEventLoop | None
    step: RunningStep | None
    branch: int

    @classmethod
    def here(cls) -> Use:
        job, thread, task = integrations.find_job(), threading.current_thread(), _current_task()
        loop, step = task.get_loop() if task else None, current_step.get()
        branch = step.branch if step else current_branch()
        return cls(job, thread, ref(task) if task else None, loop, step, branch)

    def leads_to(self, step: RunningStep) -> bool:
        """Whether this was in the step, or in the task or thread that called it."""
        return self.branch == step.branch or bool(self.step and self.step.is_within(step))


class Transaction:
    """The open transaction of one session or connection."""

    def __init__(self, begun_by_job: bool) -> None:
        # Outside a worker, a transaction that no job began belongs to a test.
        self.belongs_to_test = not (begun_by_job or integrations.in_worker)
        self.users: set[AttemptedJob] = set()  # the running jobs that have used it
        self.writers: set[AttemptedJob] = set()
        self.writing_steps: set[RunningStep] = set()
        self.is_abandoned = False
        self.last_use = Use.here()

    def is_in_use(self, attempt: Attempt) -> bool:
        """Whether a task or thread is still working, and so may yet end the transaction itself.

        A rollback under it would let it commit only the second half of its writes.
        """
        use = self.last_use
        if use.task and use.thread is threading.current_thread():
            task = use.task()
            return task is not None and not task.done() and task is not _current_task()
        if attempt.is_async and use.job is attempt.job and not attempt.has_executor_calls():
            return False  # Its thread may be at work, but for another job.
        return is_at_work(use.thread)


class Transactions:
    """One library's open transactions, by session or connection."""

    def __init__(self, library: str, is_open: Callable[[Any], bool]) -> None:
        self._library = library
        self._is_open = is_open
        self._open: WeakKeyDictionary[Any, Transaction] = WeakKeyDictionary()
        self._ended_jobs: WeakSet[AttemptedJob] = WeakSet()
        self._lost_writes: WeakSet[AttemptedJob] = WeakSet()

    def note_begin(self, holder: object) -> None:
        self._open[holder] = Transaction(begun_by_job=integrations.find_job() is not None)
        self.note_use(holder)

    def note_part(self, part: object, of: object) -> None:
        """A session and its connection share one record, which is a test's if either is."""
        if whole := self._open.get(of):
            own = self._open.get(part)
            if own and own.belongs_to_test:
                whole.belongs_to_test = True
            else:
                self._open[part] = whole

    def note_use(self, holder: object, writes: bool = False) -> None:
        if (transaction := self._open.get(holder)) is None:
            transaction = self._open[holder] = Transaction(begun_by_job=False)
        transaction.last_use = use = Use.here()
        if (job := use.job) is None:
            return
        if job in self._ended_jobs:  # It has left a task or a thread running.
            transaction.is_abandoned = not transaction.belongs_to_test
            return
        transaction.users.add(job)
        if writes:
            transaction.writers.add(job)

    def note_step_write(self, holder: object) -> None:
        """The calling code has sent a write, after `note_use`."""
        if (step := current_step.get()) and (transaction := self._open.get(holder)):
            transaction.writing_steps.add(step)

    def has_writes_of(self, step: RunningStep) -> bool:
        """Whether an open transaction has writes that the step has sent."""
        return any(
            writer.is_within(step)
            for _, each in self._all()
            if not each.belongs_to_test
            for writer in list(each.writing_steps)
        )

    def within_reach_of(self, step: RunningStep) -> list[Any]:
        """The holders that the step may change unseen. Other branches change their own."""
        return [
            holder
            for holder, each in self._all()
            if not each.belongs_to_test and each.last_use.leads_to(step)
        ]

    def used_by(self, job: AttemptedJob) -> dict[Any, Transaction]:
        return {holder: each for holder, each in self._all() if job in each.users}

    def note_writer(self, holder: object, job: AttemptedJob) -> None:
        """For writes that have not reached the database, if no job is known to have made them."""
        if (transaction := self._open.get(holder)) and not transaction.writers:
            transaction.writers.add(job)

    def due_before(self, attempt: Attempt) -> dict[Any, Transaction]:
        """What earlier jobs left in threads and tasks that have finished since."""
        return {
            holder: self._open.pop(holder, each)
            for holder, each in self._all()
            if each.is_abandoned and not each.users and not each.is_in_use(attempt)
        }

    def due_after(self, attempt: Attempt) -> dict[Any, Transaction]:
        """What to roll back now that the job has ended.

        Async jobs may share a transaction. One that only read leaves it to the others.
        """
        job, ending = attempt.job, set()
        self._ended_jobs.add(job)
        used = self.used_by(job)
        for each in set(used.values()):
            each.users.discard(job)
            each.is_abandoned = not each.belongs_to_test
            is_in_use = each.last_use.job not in each.users and each.is_in_use(attempt)
            if each.is_abandoned and not is_in_use and (job in each.writers or not each.users):
                ending.add(each)
                self._lost_writes.update(each.writers & each.users)
        due = {
            holder: self._open.pop(holder, each) for holder, each in used.items() if each in ending
        }
        if attempt.completed and any(job in each.writers for each in due.values()):
            logging.getLogger("queued.job").warning(
                "The job completed without committing its %s transaction, "
                "so its writes were rolled back.",
                self._library,
            )
        return due

    def check_writes_kept(self, attempt: Attempt) -> None:
        """A job must not complete if a rollback for another job has removed its writes."""
        if attempt.completed and attempt.job in self._lost_writes:
            attempt.completed = False
            raise QueuedError(
                f"The job shared a transaction with another job, which did not commit, so its "
                f"{self._library} writes were rolled back. Give each job its own session."
            )

    def _all(self) -> list[tuple[Any, Transaction]]:
        holders = [reference() for reference in self._open.keyrefs()]  # Other threads add to it.
        return [
            (holder, transaction)
            for holder in holders
            if holder is not None
            and self._is_open(holder)
            and (transaction := self._open.get(holder))
        ]


def _current_task() -> asyncio.Task[Any] | None:
    try:
        return asyncio.current_task()
    except RuntimeError:
        return None
