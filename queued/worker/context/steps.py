"""The steps of one attempt: which are stored, which names are used, and the limits."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Protocol

from queued.errors import InvalidValue
from queued.model.calling_job import RunningStep, current_step
from queued.model.outcome import Wait
from queued.model.values import checked_text
from queued.protocol.steps import Step

MAX_STEPS = 100_000
MAX_RESULT_BYTES = 1024 * 1024
MAX_TOTAL_BYTES = 32 * 1024 * 1024


class StepStore(Protocol):
    """Where a job's steps are kept."""

    is_durable: bool  # They are in the database, which then also notes what they enqueue.
    skips_sleeps: bool

    def load(self, job_id: int) -> list[Step]: ...
    def store(self, batch: int, job_id: int, step: Step) -> None: ...


class MemoryStepStore:
    """For an attempt that must not change any job."""

    is_durable = False
    skips_sleeps = False

    def __init__(self, stored: Iterable[Step] = ()) -> None:
        self.stored = list(stored)
        self.added: list[Step] = []

    def load(self, job_id: int) -> list[Step]:
        return self.stored

    def store(self, batch: int, job_id: int, step: Step) -> None:
        self.added.append(step)


class Steps:
    def __init__(self, store: StepStore, batch: int, job_id: int, has_stored: bool) -> None:
        self._store = store
        self._batch = batch
        self._job_id = job_id
        self._lock = threading.Lock()  # A job may run steps in several threads.
        self._used: set[str] = set()
        self._earlier: dict[str, Step] | None = None if has_stored else {}
        self._count = self._bytes = 0

    @property
    def is_loaded(self) -> bool:
        return self._earlier is not None

    def earlier(self) -> dict[str, Step]:
        """The steps of earlier attempts, by name. They are read once, on first use."""
        with self._lock:
            if self._earlier is None:
                stored = self._store.load(self._job_id)
                self._count = len(stored)
                self._bytes = sum(_size(step.name, step.result) for step in stored)
                self._earlier = {step.name: step for step in stored}
            return self._earlier

    def begin(self, name: str, *, is_sleep: bool = False) -> Step | None:
        """Takes the name for this attempt, and returns the step if it is stored already."""
        checked_text(name, "A step's name")
        stored = self.earlier().get(name)
        with self._lock:
            if name in self._used:
                raise InvalidValue(
                    f"The step name {name!r} is used twice in this attempt. "
                    "In a loop, put the item's id in the name.",
                    "name",
                )
            self._used.add(name)
        if stored is None and self._count >= MAX_STEPS:
            raise InvalidValue(f"A job can have at most {MAX_STEPS:,} steps. Split it up.", "name")
        if stored and is_sleep != (stored.sleep_s is not None):
            kind = "a step" if is_sleep else "a sleep"
            raise InvalidValue(f"{name!r} was {kind} in an earlier attempt. Rename it.", "name")
        return stored

    @contextmanager
    def running(self, name: str) -> Iterator[None]:
        """Lets the enqueues in this block know their step."""
        token = current_step.set(
            RunningStep(self._job_id, name) if self._store.is_durable else None
        )
        try:
            yield
        finally:
            current_step.reset(token)

    def finish(self, name: str, result: str = "null", sleep_s: float | None = None) -> None:
        """Returns when the step is stored."""
        size = _size(name, result)
        with self._lock:
            if len(result.encode()) > MAX_RESULT_BYTES or self._bytes + size > MAX_TOTAL_BYTES:
                raise InvalidValue(
                    f"The step {name!r} ran, but its result is too large: a step can store 1 MiB "
                    "of JSON, and a job 32 MiB. Store it elsewhere and return its address.",
                    "result",
                )
            step = Step(self._count, name, result, sleep_s)
            self._count += 1
            self._bytes += size
        self._store.store(self._batch, self._job_id, step)

    def sleep(self, name: str, duration: timedelta) -> None:
        if stored := self.begin(name, is_sleep=True):
            left = timedelta(seconds=stored.sleep_s or 0)
        else:
            self.finish(name, sleep_s=duration.total_seconds())
            left = duration
        if left > timedelta(0) and not self._store.skips_sleeps:
            raise Wait(delay=left)


def _size(name: str, result: str) -> int:
    return len(name.encode()) + len(result.encode())
