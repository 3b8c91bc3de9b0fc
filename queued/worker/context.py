"""The `job` that a handler gets."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterable
from datetime import datetime, timezone
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from queued.errors import InvalidValue, JobCancelled, QueuedError
from queued.inheritance import inherit, passed_on_by
from queued.protocol.jobs import JobRecord
from queued.protocol.messages import JobProgressed
from queued.values import checked_text, encode, encode_each, storable
from queued.worker.log_records import JobLogger

if TYPE_CHECKING:
    from typing import Unpack

    from queued.options import JobOptions


class DaemonHandle(Protocol):
    """What a job asks of its daemon. `queued.testing` has a stand-in for it."""

    def cancel_file(self, job_id: int) -> str: ...
    def is_cancel_requested(self, job_id: int) -> bool: ...
    def report_progress(self, progress: JobProgressed) -> None: ...
    def enqueue(
        self, name: str, payloads: list[str], options: dict[str, Any], from_job: int
    ) -> list[int]: ...


class JobContext:
    """The running job, as its handler sees it."""

    log = JobLogger(logging.getLogger("queued.job"), {})

    def __init__(self, record: JobRecord, daemon: DaemonHandle, batch: int, position: int) -> None:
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
        """When the job was due. For a schedule's job, that is its slot."""
        return datetime.fromtimestamp(self._record.run_at, timezone.utc)

    @cached_property
    def results(self) -> dict[int, Any]:
        """The result of each job that this one waited for and that completed, by id."""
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
        """Appears when cancellation is requested. For programs that the handler starts."""
        return self._daemon.cancel_file(self.id)

    @property
    def cancel_requested(self) -> bool:
        """Whether someone has asked for the job to stop."""
        return self._daemon.is_cancel_requested(self.id)

    def check_cancelled(self) -> None:
        """A safe point: raises JobCancelled if someone has asked for the job to stop."""
        if self.cancel_requested:
            raise JobCancelled(f"Job {self.id} was cancelled.")

    def progress(self, phase: str | None = None, percent: float | None = None) -> None:
        """Cheap enough for a tight loop. Percent stays within 0 to 100, and never goes back."""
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

    def enqueue(self, name: str, payload: object = {}, **options: Unpack[JobOptions]) -> int:
        """As Client.enqueue, through the daemon: the handler needs no driver and no password."""
        return self._enqueue(name, [encode(payload)], options)[0]

    def enqueue_many(
        self, name: str, payloads: Iterable[object], **options: Unpack[JobOptions]
    ) -> list[int]:
        """As Client.enqueue_many, through the daemon."""
        return self._enqueue(name, encode_each(payloads), options)

    @property
    def inherited_options(self) -> dict[str, Any]:
        """The options that the jobs which this one enqueues inherit."""
        return passed_on_by(self._record)

    def _enqueue(self, name: str, encoded: list[str], given: JobOptions) -> list[int]:
        options = inherit(given, self.inherited_options)
        return self._daemon.enqueue(checked_text(name, "name"), encoded, options, self.id)
