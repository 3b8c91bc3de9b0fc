"""A job, as producers and operators read it."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from datetime import datetime, timezone
from enum import Enum
from typing import Any

OPERATOR_FIELDS = ("last_error", "history", "meta")  # They must be the last fields of Job.


class State(str, Enum):
    """A job's state. Each member is equal to its string, such as `"pending"`."""

    PENDING = "pending"
    RUNNING = "running"
    CANCEL_REQUESTED = "cancel_requested"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"

    def __str__(self) -> str:
        return self.value

    @property
    def final(self) -> bool:
        """Whether the job has finished: it is completed, failed or cancelled."""
        return self in (State.COMPLETED, State.FAILED, State.CANCELLED)


@dataclass(frozen=True)
class Attempt:
    """One attempt to run a job, as listed in `Job.history`."""

    attempt: int
    started_at: datetime
    finished_at: datetime | None
    duration_ms: float | None
    host: str
    outcome: str
    message: str | None
    error: str | None
    diagnostics: str | None


@dataclass(frozen=True)
class Job:
    """A job as it was when a client read it.

    `message` is safe to show to an end user. `last_error`, `history` and `meta` are for operators,
    and are None for a client from `as_owner`.
    """

    id: int
    name: str
    state: State
    payload: Any
    priority: int
    owner: str | None
    attempts: int
    max_attempts: int | None  # None until its first start, unless the producer gave it
    message: str | None
    result: Any
    phase: str | None
    percent: float | None
    created_at: datetime
    run_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    cancel_requested_at: datetime | None
    cancel_requested_by: str | None
    retry_of: int | None
    retried_as: int | None
    unique_key: str | None
    serial_key: str | None
    after: list[int] | None
    tenant: str | None = None
    debounce_key: str | None = None
    expires_at: datetime | None = None
    group_key: str | None = None
    run_if: str | None = None  # None for a job without `after`
    failure_of: int | None = None  # the job that it reports, through on_failure or on_cancel
    parent_id: int | None = None  # the job that made it with `job.call` or `job.gather`
    queue: str | None = None  # the queue that its enqueue named, in place of its handler's
    unique_until: datetime | None = None  # when its `unique_for` ends
    omitted_waits: int = 0  # how many attempts that ended in a wait `history` leaves out
    result_note: str | None = None  # for a task's handle: what the result's JSON cannot carry
    last_error: str | None = None  # this and `history` are for operators only
    history: list[Attempt] | None = None
    meta: dict[str, str] | None = None  # None for a client that is confined to an owner

    def for_owner(self) -> Job:
        """The job without the fields that only operators may see."""
        return replace(self, **dict.fromkeys(OPERATOR_FIELDS))  # type: ignore[arg-type]

    def to_dict(self) -> dict[str, Any]:
        """The job as JSON values. Operators' fields are left out for those who may not see them."""
        plain = _to_dict(self)
        del plain["result_note"]
        if self.history is None:
            del plain["last_error"], plain["history"]
        else:
            plain["history"] = [_to_dict(attempt) for attempt in self.history]
        if self.meta is None:
            del plain["meta"]
        return plain

    @classmethod
    def from_dict(cls, plain: dict[str, Any]) -> Job:
        """For queued's own use: undoes `to_dict`."""
        history = plain.get("history") and [Attempt(**with_times(e)) for e in plain["history"]]
        values = with_times(plain)
        values.update(state=State(plain["state"]), history=history)
        return cls(**values)

    @classmethod
    def deleted(cls, job_id: int, name: str) -> Job:
        """For queued's own use: stands for a child that has been purged."""
        values: dict[str, Any] = dict.fromkeys(field.name for field in fields(cls))
        now = datetime.now(timezone.utc)
        values |= {"id": job_id, "name": name, "state": State.CANCELLED, "priority": 0}
        values |= {"attempts": 0, "omitted_waits": 0, "created_at": now, "run_at": now}
        values["message"] = "The job is no longer kept."
        return cls(**values)


def with_times(plain: dict[str, Any]) -> dict[str, Any]:
    """The fields of a job or an attempt that came as JSON, with their times parsed."""
    times: dict[str, Any] = {
        k: datetime.fromisoformat(v)
        for k, v in plain.items()
        if k.endswith(("_at", "_until")) and v
    }
    return plain | times


def _to_dict(record: Job | Attempt) -> dict[str, Any]:
    values = {field.name: getattr(record, field.name) for field in fields(record)}
    return {k: v.isoformat() if isinstance(v, datetime) else v for k, v in values.items()}
