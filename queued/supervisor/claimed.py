"""Jobs that this daemon has claimed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from queued.config.settings import Handler
from queued.protocol.jobs import JobList, JobRecord


class Route(NamedTuple):
    """A handler, and which workers can run it."""

    handler: Handler
    group: int
    is_async: bool

    @property
    def worker_kind(self) -> tuple[int, bool]:
        """Jobs can share a batch if this is the same."""
        return self.group, self.is_async


class Claim(NamedTuple):
    token: int  # The database accepts an outcome only with the token of the job's claim.
    queue: str
    at: float  # on the monotonic clock
    routes: Mapping[str, Route]  # as they were then, whatever has been reloaded since

    def job(self, jobs: JobList, position: int) -> ClaimedJob:
        handler = self.routes[jobs.names[position]].handler
        return ClaimedJob(
            jobs.record(position, handler.max_attempts), self.token, handler, self.queue
        )


class ClaimedJob(NamedTuple):
    record: JobRecord
    token: int
    handler: Handler
    queue: str


class Progress(NamedTuple):
    phase: str | None = None
    percent: float | None = None


class JobStatus(NamedTuple):
    """What the database should show of a claimed job."""

    started: bool
    running_s: float | None  # It has run for at least this long.
    progress: Progress


class StatusCheck(NamedTuple):
    """Asks whether a batch's jobs have been cancelled, and stores its current job's status."""

    batch: int
    token: int
    job_ids: list[int]  # The first is the current job.
    new_status: JobStatus | None
    confirms: bool  # The batch starts if the answer has no cancellation.
