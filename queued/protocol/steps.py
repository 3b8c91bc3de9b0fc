"""The steps and children of a job, as they travel between a worker and the database."""

from __future__ import annotations

from typing import NamedTuple

# The kinds of step. All but the first are waits: their result arrives later.
CALL, SLEEP, SIGNAL, CHILDREN = "step", "sleep", "signal", "children"


class Step(NamedTuple):
    number: int  # how many steps the job had stored before
    name: str
    # See `model.results`. It is None for a step that failed, and for a signal that has not come.
    # For children it is None too, until the handler has gone on after some of them failed. It then
    # has the ids of those, by their place.
    result: str | None = "null"
    sleep_s: float | None = None  # the time that is left of a sleep, or of a signal's timeout
    kind: str = CALL
    error: str | None = None  # an exception that the handler handled, as JSON, or "timeout"
    # The children that were read with it, if they are few and all have completed. Each is the
    # fields of a Child.
    children: list[tuple[int, str, str | None]] | None = None
    # These two are only written. A handled failure is stored some time after it has happened.
    duration_ms: float | None = None  # how long its function ran
    ended_s_ago: float | None = None

    @property
    def has_value(self) -> bool:
        """Whether `job.stored_steps` lists it."""
        return self.result is not None and self.kind != CHILDREN


class Stored(NamedTuple):
    """What the database says when it has stored a step."""

    step: Step  # as it is now, which for a signal may be with its data
    is_cancel_requested: bool = False


class NewChildren(NamedTuple):
    """Children that differ only in their payloads."""

    name: str
    options: dict[str, str]
    payloads: list[str]


class Child(NamedTuple):
    id: int  # of its latest retry
    state: str | None  # None while it is unfinished
    result: str | None = None
