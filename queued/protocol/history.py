"""What a job that runs without a daemon is told about its steps, signals and children."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from queued.protocol.steps import Step


class Ending(NamedTuple):
    """How a child that never ran is said to have ended."""

    state: str
    result: str | None = None
    message: str | None = None
    error: str | None = None


class KnownChild(NamedTuple):
    id: int
    state: str | None = None  # None while it is unfinished
    result: str | None = None
    # Only a child that no database has stored has these. They make the job in its JobFailed.
    fields: Mapping[str, Any] = {}
    payload: str | None = None

    def ended(self, ending: Ending) -> KnownChild:
        """One that failed before keeps its cause, for the steps that have handled it."""
        cause = {"message": ending.message, "last_error": ending.error}
        fields = self.fields if ending.state == "completed" else {**self.fields, **cause}
        return self._replace(state=ending.state, result=ending.result, fields=fields)


class History(NamedTuple):
    """Signals, children and endings are by the name of their step."""

    steps: Sequence[Step] = ()  # those of earlier attempts
    signals: Mapping[str, str | None] = {}  # the data as JSON, or None if the timeout ends first
    children: Mapping[str, Sequence[KnownChild]] = {}  # those that earlier attempts have started
    jobs: Sequence[dict[str, Any]] = ()  # the stored children that failed, as from `Job.to_dict`
    endings: Mapping[str, Sequence[Ending]] = {}  # one for each of the step's children
