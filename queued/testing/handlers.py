"""Runs one attempt of a handler in this process, by the worker's own code and with no database."""

from __future__ import annotations

import asyncio
import itertools
import json
import time
from collections.abc import Callable, Mapping, Sequence
from contextvars import copy_context
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypedDict, Unpack

from queued.model import lifecycle
from queued.model.calling_job import EnqueueKey
from queued.model.job import State
from queued.model.meta import checked_meta
from queued.model.options import as_text
from queued.model.outcome import Kind, Outcome
from queued.model.values import encode
from queued.protocol.cancel_file import cancel_file_in
from queued.protocol.jobs import JobList
from queued.protocol.messages import HandlerSpec, JobProgressed
from queued.protocol.steps import Step
from queued.worker.context.execution import Execution
from queued.worker.context.steps import MemoryStepStore
from queued.worker.loading.handlers import adapt, resolve, with_middleware
from queued.worker.running.execute import execute, run_blocking
from queued.worker.running.lasting_loop import run_to_end

Handler = str | Callable[..., Any]

_NO_PAYLOAD: Any = {}
_JOB_ID = 1


class AttemptOptions(TypedDict, total=False):
    name: str
    attempt: int
    max_attempts: int
    owner: str | None
    tenant: str | None
    meta: Mapping[str, str]
    middleware: Sequence[Handler]
    retry_on: Sequence[str]
    results: Mapping[int, object]  # of the jobs that it waited for
    failed_parents: Sequence[int]
    group_key: str | None
    steps: Mapping[str, object]  # those that earlier attempts have stored, as JSON values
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
    """What `run_handler` returns: the job as it would be after this attempt."""

    state: State  # pending if it would be retried, or has asked to wait
    message: str | None
    result: Any
    delay: timedelta | None  # the one that the handler asked for
    error: str | None
    diagnostics: str | None
    progress: list[tuple[str | None, float | None]]
    enqueued: list[Enqueued]
    steps: dict[str, Any]  # all that are stored by now, by name; a sleep has its timedelta


def run_handler(
    handler: Handler, payload: object = _NO_PAYLOAD, **given: Unpack[AttemptOptions]
) -> Run:
    """Runs one attempt of a handler in this process, with no database.

    `handler` is a function, an async function, a class, or "module:name" as in a config.
    Keywords such as `attempt`, `meta` and `steps` describe the job.
    """
    attempt = _Attempt(handler, payload, given)
    run = run_to_end if attempt.handler.is_async else run_blocking
    return attempt.conclude(copy_context().run(run, attempt.execute()))


async def run_handler_async(
    handler: Handler, payload: object = _NO_PAYLOAD, **given: Unpack[AttemptOptions]
) -> Run:
    """Works like `run_handler`, but on the event loop of an async test."""
    attempt = _Attempt(handler, payload, given)
    return attempt.conclude(await asyncio.create_task(attempt.execute()))


class _Attempt:
    def __init__(self, handler: Handler, payload: object, given: AttemptOptions) -> None:
        for key in given.keys() - AttemptOptions.__annotations__.keys():
            known = ", ".join(AttemptOptions.__annotations__)
            raise TypeError(f"{key} is not an option of run_handler. These are: {known}.")
        target = resolve(handler) if isinstance(handler, str) else handler
        attempt, max_attempts = given.get("attempt", 1), given.get("max_attempts", 3)
        spec = HandlerSpec(None, None, tuple(given.get("retry_on", ())), max_attempts)
        self.handler = with_middleware(adapt(target, spec), given.get("middleware", ()))
        self._rules = lifecycle.Rules(attempt, max_attempts, at_most_once=False, isolated=False)
        parents = {str(job_id): result for job_id, result in given.get("results", {}).items()}
        details = {
            "attempt": attempt,
            "has_steps": True,
            "owner": given.get("owner"),
            "tenant": given.get("tenant") or given.get("owner"),
            "meta": checked_meta(given.get("meta", {})),
            "group_key": given.get("group_key"),
            "failed_parents": list(given.get("failed_parents", ())),
            "parents": encode(parents, "results"),
        }
        name = given.get("name") or getattr(target, "__name__", "handler")
        self._jobs = JobList([_JOB_ID], [str(name)], [encode(payload)], [time.time()], [details])
        self._earlier_steps = dict(given.get("steps", {}))
        stored = [
            Step(number, step, sleep_s=0)  # A sleep that is given is over.
            if isinstance(value, timedelta)
            else Step(number, step, encode(value, "steps"))
            for number, (step, value) in enumerate(self._earlier_steps.items())
        ]
        self._daemon = _FakeDaemon(given.get("cancel_at"), MemoryStepStore(stored))

    async def execute(self) -> Outcome | None:
        execution = Execution(0, self._jobs, 0, time.monotonic_ns())
        return await execute(self.handler, execution, self._daemon)

    def conclude(self, outcome: Outcome | None) -> Run:
        outcome = outcome or Outcome(Kind.COMPLETED)
        # For a real job, the store compares the outcome with the request to cancel.
        is_requested = self._daemon.is_cancel_requested(_JOB_ID)
        if outcome.kind is Kind.CANCELLED and not is_requested:
            outcome = lifecycle.UNREQUESTED_CANCELLATION
        transition = lifecycle.decide(self._rules, outcome)
        is_cancelled = transition.state is State.PENDING and is_requested
        return Run(
            State.CANCELLED if is_cancelled else transition.state,
            transition.message,
            json.loads(outcome.result or "null"),
            None if outcome.delay_s is None else timedelta(seconds=outcome.delay_s),
            outcome.error,
            outcome.diagnostics,
            self._daemon.progress,
            self._daemon.enqueued,
            self._earlier_steps | {step.name: _value_of(step) for step in self._daemon.steps.added},
        )


def _value_of(step: Step) -> Any:
    return json.loads(step.result) if step.sleep_s is None else timedelta(seconds=step.sleep_s)


class _FakeDaemon:
    """Records what the job asks of its daemon."""

    def __init__(self, cancel_at: float | None, steps: MemoryStepStore) -> None:
        self.steps = steps
        self._cancel_at = cancel_at
        self._ids = itertools.count(_JOB_ID + 1)
        self.progress: list[tuple[str | None, float | None]] = []
        self.enqueued: list[Enqueued] = []

    def cancel_file(self, job_id: int) -> str:
        return cancel_file_in("/nonexistent", job_id)

    def is_cancel_requested(self, job_id: int) -> bool:
        percent = self.progress[-1][1] if self.progress else None
        return self._cancel_at is not None and (percent or 0) >= self._cancel_at

    def report_progress(self, progress: JobProgressed) -> None:
        self.progress.append((progress.phase, progress.percent))

    def enqueue(
        self,
        name: str,
        payloads: list[str],
        options: dict[str, Any],
        from_job: int,
        once: EnqueueKey | None,
    ) -> list[int]:
        as_text(options)
        added = [Enqueued(next(self._ids), name, json.loads(text), options) for text in payloads]
        self.enqueued += added
        return [job.id for job in added]
