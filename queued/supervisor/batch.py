"""Claimed jobs, and the run of them that occupies one slot."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct

from queued.config.settings import Handler
from queued.outcome import Outcome
from queued.store.queue.leases import Held

if TYPE_CHECKING:
    from queued.supervisor.worker import Worker

# A job that was claimed ahead and has not started by then goes back, so it never waits long behind
# a slow one.
START_WITHIN_S = 0.25

_numbers = itertools.count()


class Claim(Struct, gc=False):
    token: int
    at: float  # on the monotonic clock
    handlers: dict[str, Handler]  # as they were then, whatever has been reloaded since


class Claimed(Struct, gc=False):
    id: int
    name: str
    priority: int
    attempt: int
    max_attempts: int
    run_at: float
    owner: str | None
    payload: str
    parents: str | None
    ahead: bool
    solo: bool
    claim: Claim

    @property
    def handler(self) -> Handler:
        return self.claim.handlers[self.name]


def log_fields(job: Claimed | Held) -> dict[str, object]:
    return {
        "job_id": job.id,
        "handler": job.name,
        "attempt": job.attempt,
        "max_attempts": job.max_attempts,
    }


class Slots(Protocol):
    """The queue that a batch belongs to."""

    name: str

    def completed(self, batch: Batch, took_ms: float, result: str | None) -> None: ...
    def ended(self, batch: Batch, took_ms: float, outcome: Outcome) -> None: ...
    def began(self, batch: Batch) -> None: ...
    def announce(self, batch: Batch) -> None: ...
    def release(self, batch: Batch) -> None: ...


@dataclass(eq=False, slots=True)
class Batch:
    """Jobs that run one after another. `jobs[position]` is the one that runs, or will next."""

    slots: Slots
    jobs: list[Claimed]
    is_async: bool
    shares: bool  # its process may run other batches at the same time
    deadline: float
    expected_ms: float  # for each job
    number: int = field(default_factory=lambda: next(_numbers))
    position: int = 0
    worker: Worker | None = None
    cold: bool = False  # it was claimed for a free slot, and then had to wait for a worker
    since: float | None = None  # no earlier than the current job started; None until the first has
    verdict: Outcome | None = None  # why the current job is being stopped
    awaited_since: float | None = None  # when it was first seen with a worker and no running job
    spent_ms: float = 0
    # What is known of the current job, if it has run long enough to be noticed or has spoken.
    noticed: Noticed | None = None

    @property
    def running(self) -> Claimed | None:
        if self.since is None or self.position >= len(self.jobs):
            return None
        return self.jobs[self.position]

    def expected_ms_left(self) -> float:
        """Not counting the current job, which may be about to end."""
        if (later := len(self.jobs) - self.position - 1) < 1 or self.verdict:
            return 0
        return later * (self.spent_ms / self.position if self.position else self.expected_ms / 2)

    def notice(self) -> Noticed:
        self.noticed = self.noticed or Noticed()
        return self.noticed


@dataclass(slots=True)
class Noticed:
    announced: bool = False
    phase: str | None = None
    percent: float | None = None
    stored: tuple[bool, str | None, float | None] | None = None  # started, phase, percent
    told_to_cancel: bool = False
