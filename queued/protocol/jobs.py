"""The record of a claimed job, as it travels from the database to a handler."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

HANDLERS_ATTEMPTS = 0  # as `max_attempts`, it stands for the handler's setting


class JobRecord(NamedTuple):
    """The defaults are those of a plain job. A claim sends only the fields that differ."""

    id: int
    name: str
    run_at: float  # Unix time
    max_attempts: int  # by default the handler's
    attempt: int = 1
    owner: str | None = None
    parents: str | None = None  # their results by id, as JSON
    isolated: bool = False  # It must not be prefetched or share a process.
    meta: dict[str, str] | None = None
    start_by: float | None = None  # When it expires, on the monotonic clock.
    tenant: str | None = None
    group_key: str | None = None
    failed_parents: list[int] | None = None
    has_steps: bool = False  # Earlier attempts have stored some.


@dataclass
class JobList:
    """Jobs as parallel lists, so that the supervisor makes no object for each plain job."""

    ids: list[int]
    names: list[str]
    # JSON that only the worker parses, so a bad one fails only its own job. Large ones are UTF-8.
    payloads: list[str | bytes]
    run_ats: list[float]
    details: list[dict[str, Any] | None]  # the other fields of JobRecord

    @classmethod
    def of(cls, job: JobRecord, payload: str) -> JobList:
        """A list of one job that no claim has returned. `record` gives the job back."""
        details = job._asdict()
        job_id, name, run_at = (details.pop(key) for key in ("id", "name", "run_at"))
        return cls([job_id], [name], [payload], [run_at], [details])

    def __len__(self) -> int:
        return len(self.ids)

    def record(self, position: int, default_max_attempts: int) -> JobRecord:
        fields: dict[str, Any] = {
            "run_at": self.run_ats[position],
            **(self.details[position] or {}),
        }
        fields["max_attempts"] = fields.get("max_attempts") or default_max_attempts
        return JobRecord(self.ids[position], self.names[position], **fields)

    def attempt(self, position: int) -> int:
        """The number of this job's attempt, from 1."""
        details = self.details[position]
        return int(details.get("attempt", 1)) if details else 1

    def start_by(self) -> float:
        """When the first of these jobs expires, on the monotonic clock."""
        return min((each.get("start_by", inf) for each in filter(None, self.details)), default=inf)

    def slice(self, start: int, stop: int | None = None) -> JobList:
        part = slice(start, stop)
        return JobList(
            self.ids[part],
            self.names[part],
            self.payloads[part],
            self.run_ats[part],
            self.details[part],
        )

    def select(self, positions: Sequence[int]) -> JobList:
        columns = vars(self).values()
        return JobList(*(list(map(column.__getitem__, positions)) for column in columns))
