"""Runs one attempt of a handler in this process, by the worker's own code and with no database."""

from __future__ import annotations

import inspect
import itertools
import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypedDict, Unpack

from queued import lifecycle
from queued.job import State
from queued.options import as_text
from queued.outcome import Outcome
from queued.values import checked_text, encode
from queued.worker import loading, responses, runner
from queued.worker.context import Home, JobContext

Handler = str | Callable[..., Any]

_NO_PAYLOAD: Any = {}


class Circumstances(TypedDict, total=False):
    name: str
    attempt: int
    max_attempts: int
    owner: str | None
    retry_on: Sequence[str]
    results: Mapping[int, object]  # of the jobs that it waited for
    cancel_at: float  # cancellation is requested once its progress reaches this percent


@dataclass(frozen=True)
class Enqueued:
    """A job that the handler added with `job.enqueue`."""

    id: int
    name: str
    payload: Any
    options: dict[str, Any]


@dataclass(frozen=True)
class Run:
    """What the job would be after this attempt."""

    state: State  # pending if it would be retried, or has asked to wait
    message: str | None
    result: Any
    delay: timedelta | None  # the one that the handler asked for
    error: str | None
    diagnostics: str | None
    progress: list[tuple[str | None, float | None]]
    enqueued: list[Enqueued]


def run_handler(
    handler: Handler, payload: object = _NO_PAYLOAD, **given: Unpack[Circumstances]
) -> Run:
    """`handler` is a function, an async function, a class, or "module:name" as in a config."""
    attempt = _Attempt(handler, payload, given)
    return attempt.conclude(runner.run_to_end(attempt.handler, attempt.job, attempt.home))


async def run_handler_async(
    handler: Handler, payload: object = _NO_PAYLOAD, **given: Unpack[Circumstances]
) -> Run:
    """The same, on the event loop of an async test."""
    attempt = _Attempt(handler, payload, given)
    try:
        value = runner.start(attempt.handler, attempt.job, attempt.home)
        value = await value if inspect.iscoroutine(value) else value
    except Exception as error:
        value = responses.raised(error, attempt.handler.retry_on)
    return attempt.conclude(value)


class _Attempt:
    def __init__(self, handler: Handler, payload: object, given: Circumstances) -> None:
        for key in given.keys() - Circumstances.__annotations__.keys():
            known = ", ".join(Circumstances.__annotations__)
            raise TypeError(f"{key} is not an option of run_handler. These are: {known}.")
        target = loading.resolve(handler) if isinstance(handler, str) else handler
        loaded = loading.adapt(target, tuple(given.get("retry_on", ())))
        self.rules = lifecycle.Rules(
            given.get("attempt", 1), given.get("max_attempts", 3), at_most_once=False, solo=False
        )
        parents = {str(job_id): result for job_id, result in given.get("results", {}).items()}
        self.job = [
            1,
            given.get("name") or getattr(target, "__name__", "handler"),
            self.rules.attempt,
            self.rules.max_attempts,
            time.time(),
            given.get("owner"),
            encode(payload),
            encode(parents, "results"),
        ]
        self._progress: list[tuple[str | None, float | None]] = []
        self.home = Home("/nonexistent", lambda *event: self._progress.append(event[2:]))
        self._context = _Context(self.job, self.home, given.get("cancel_at"))
        self.handler = loaded
        if loaded.wants_job:
            self.handler = loaded._replace(
                call=lambda payload, job: loaded.call(payload, job=self._context)
            )

    def conclude(self, value: object) -> Run:
        outcome = value if isinstance(value, Outcome) else responses.returned(value)
        step = lifecycle.decide(self.rules, outcome)
        # The store does this for a real job.
        is_cancelled = step.state is State.PENDING and self._context.cancel_requested
        return Run(
            State.CANCELLED if is_cancelled else step.state,
            step.message,
            json.loads(outcome.result or "null"),
            None if outcome.delay_s is None else timedelta(seconds=outcome.delay_s),
            outcome.error,
            outcome.diagnostics,
            self._progress,
            self._context.enqueued,
        )


class _Context(JobContext):
    """Stands in for the daemon, in the two things that a job asks of it."""

    def __init__(self, job: list[Any], home: Home, cancel_at: float | None) -> None:
        super().__init__(job, home)
        self._cancel_at = cancel_at
        self._ids = itertools.count(self.id + 1)
        self.enqueued: list[Enqueued] = []

    @property
    def cancel_requested(self) -> bool:
        return self._cancel_at is not None and (self._percent or 0) >= self._cancel_at

    def _submit(self, name: str, payloads: list[str], options: dict[str, Any]) -> list[int]:
        checked_text(name, "name")
        as_text(options)
        added = [Enqueued(next(self._ids), name, json.loads(text), options) for text in payloads]
        self.enqueued += added
        return [job.id for job in added]
