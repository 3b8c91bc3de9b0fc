"""The `job` that a handler gets."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Iterable
from datetime import datetime, timezone
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Protocol

from queued.errors import InvalidValue, JobCancelled, QueuedError
from queued.integrations.inheritance import inherit, passed_on_by
from queued.model.calling_job import EnqueueKey, next_enqueue_key
from queued.model.units import MAX_DURATION
from queued.model.values import checked_text, encode, encode_each, storable
from queued.protocol.jobs import JobRecord
from queued.protocol.messages import JobProgressed, TimeoutSet
from queued.worker.context.log_records import JobLogger
from queued.worker.context.step_store import StepStore
from queued.worker.context.steps import Steps
from queued.worker.context.workflow import Workflow

if TYPE_CHECKING:
    from typing import Unpack

    from queued.model.options import JobOptions


class DaemonHandle(Protocol):
    """What a job asks of its daemon. `queued.testing` has a stand-in for it."""

    @property
    def steps(self) -> StepStore: ...
    def cancel_file(self, job_id: int) -> str: ...
    def is_cancel_requested(self, job_id: int) -> bool: ...
    def report_progress(self, progress: JobProgressed) -> None: ...
    def set_timeout(self, timeout: TimeoutSet) -> None: ...
    def enqueue(
        self,
        name: str,
        payloads: list[str],
        options: dict[str, Any],
        from_job: int,
        once: EnqueueKey | None,
    ) -> list[int]: ...


class JobContext(Workflow):
    """The running job. It is `queued.current_job()`, or a plain handler's parameter `job`.

    Its attributes are `id`, `name`, `attempt` (from 1), `max_attempts`, `owner`, `tenant`,
    `group_key`, `meta` and `log`, a logger that also takes fields as keywords.
    """

    log = JobLogger(logging.getLogger("queued.job"), {})

    def __init__(self, record: JobRecord, daemon: DaemonHandle, batch: int, position: int) -> None:
        is_cancelled = partial(daemon.is_cancel_requested, record.id)
        super().__init__(Steps(daemon.steps, batch, record.id, record.has_steps, is_cancelled))
        self.id = record.id
        self.name = record.name
        self.attempt = record.attempt
        self.max_attempts = record.max_attempts
        self.owner = record.owner
        self.tenant = record.tenant
        self.group_key = record.group_key
        self.meta = dict(record.meta or {})
        self._record = record
        self._daemon = daemon
        self._place = (batch, position)
        self._phase: str | None = None
        self._percent: float | None = None

    @property
    def run_at(self) -> datetime:
        """When the job was due, or its schedule's slot. Attempts and retries do not change it."""
        return datetime.fromtimestamp(self._record.run_at, timezone.utc)

    @cached_property
    def results(self) -> dict[int, Any]:
        """The result of each job that this one waited for and that completed, by id.

        They may have 64 MiB in all.
        """
        results = json.loads(self._record.parents or "{}")
        if results is None:
            raise QueuedError(
                "The results of the jobs that this one waited for are over 64 MiB together. "
                "Read them one at a time with Client.get."
            )
        return {int(job_id): result for job_id, result in results.items()}

    @property
    def failed_parents(self) -> list[int]:
        """The ids of the jobs that this one waited for, and that failed or were cancelled."""
        return list(self._record.failed_parents or ())

    @property
    def cancel_file(self) -> str:
        """The path of a file that appears when cancellation is requested, for child processes."""
        return self._daemon.cancel_file(self.id)

    @property
    def cancel_requested(self) -> bool:
        """Whether someone has asked for the job to stop."""
        return self._daemon.is_cancel_requested(self.id)

    def check_cancelled(self) -> None:
        """Raises JobCancelled if someone has asked for the job to stop."""
        if self.cancel_requested:
            self._steps.is_cleaning_up = True
            raise JobCancelled(f"Job {self.id} was cancelled.")

    def progress(self, phase: str | None = None, percent: float | None = None) -> None:
        """Reports progress, cheaply. `percent` stays within 0 to 100, and never decreases."""
        if percent is None:
            percent = self._percent
        elif isinstance(percent, (str, bool)) or percent != percent:
            raise InvalidValue("percent must be a number from 0 to 100.", "percent")
        else:
            percent = max(round(float(min(max(percent, 0), 100)), 2), self._percent or 0.0)
        phase = self._phase if phase is None else str(phase)
        if phase != self._phase or percent != self._percent:
            self._phase, self._percent = phase, percent
            stored_phase = phase and storable(phase, 200)
            self._daemon.report_progress(JobProgressed(*self._place, stored_phase, percent))

    def set_timeout(self, seconds: float) -> None:
        """Fails the job, with no retry, if this attempt still runs in so many seconds from now.

        It replaces the limit of an earlier call. The handler's `timeout` still applies. A limit
        under 0.25 may take that long to act, and only a daemon enforces it.
        """
        is_number = isinstance(seconds, (int, float)) and not isinstance(seconds, bool)
        if not (is_number and 0 < seconds <= MAX_DURATION.total_seconds()):
            raise InvalidValue("seconds must be a number above zero, up to 100 years.", "seconds")
        self._daemon.set_timeout(TimeoutSet(*self._place, float(seconds)))

    def enqueue(self, name: str, payload: object = {}, **options: Unpack[JobOptions]) -> int:
        """Works like `Client.enqueue`, but through the daemon, so it needs no database access.

        It blocks until the commit, so call it with `asyncio.to_thread` in async code.
        """
        return self.bind_enqueue(name, [encode(payload)], options)()[0]

    def enqueue_many(
        self, name: str, payloads: Iterable[object], **options: Unpack[JobOptions]
    ) -> list[int]:
        """Works like `Client.enqueue_many`, but through the daemon."""
        from queued.model.new_job import BatchCheck  # Most workers never enqueue, and start sooner.

        BatchCheck().add(name, encoded := encode_each(payloads), options)
        return self.bind_enqueue(name, encoded, options)()

    @property
    def inherited_options(self) -> dict[str, Any]:
        """The options that the jobs which this one enqueues inherit."""
        return passed_on_by(self._record)

    def bind_enqueue(
        self, name: str, encoded: list[str], given: JobOptions
    ) -> Callable[[], list[int]]:
        """For queued's own use: numbers an enqueue within its step, for any thread to make."""
        from queued.model.options import as_text  # Most workers never enqueue.

        self._steps.check_running()
        options = inherit(given, self.inherited_options)
        once = next_enqueue_key([(checked_text(name, "name"), as_text(options), encoded)])
        return partial(self._daemon.enqueue, name, encoded, options, self.id, once)
