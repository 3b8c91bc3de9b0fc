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
from typing import Any, TypedDict, Unpack, cast

from queued.model import lifecycle
from queued.model.job import State
from queued.model.meta import checked_meta
from queued.model.options import OPTIONS
from queued.model.outcome import Kind, Outcome
from queued.model.results import value_of
from queued.model.values import encode
from queued.protocol.jobs import JobList, JobRecord
from queued.protocol.messages import HandlerSpec
from queued.testing.given_history import history_of, steps_after
from queued.worker.context.execution import Execution
from queued.worker.loading.handlers import TypedHandler, adapt, resolve, with_middleware
from queued.worker.responses import names_of
from queued.worker.running.execute import execute, run_blocking
from queued.worker.running.fake_daemon import FakeDaemon
from queued.worker.running.lasting_loop import run_to_end
from queued.worker.running.memory_steps import MemoryStepStore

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
    retry_on: Sequence[type[BaseException] | str]
    results: Mapping[int, object]  # of the jobs that it waited for
    failed_parents: Sequence[int]
    group_key: str | None
    steps: Mapping[str, object]  # those that earlier attempts have stored, as in `Run.steps`
    signals: Mapping[str, object]  # each one's data, or WaitTimeout
    children: Mapping[str, Sequence[object]]  # by step: a result or an exception for each child
    cancel_at: float  # cancellation is requested once its progress reaches this percent


@dataclass(frozen=True)
class Enqueued:
    """A job that the handler added with `job.enqueue`, or a child that it started."""

    id: int
    name: str
    payload: Any
    options: dict[str, Any]


@dataclass(frozen=True)
class Run:
    """What `run_handler` returns: the job as it would be after this attempt.

    `state` is pending for a retry or a wait, and `progress` has each change of phase or percent.
    `waits_for` names the sleep, signal or call of children that suspended the job. `children` has
    those that this attempt started, by step, with times and durations in their options as text.
    """

    state: State
    message: str | None
    result: Any
    delay: timedelta | None  # the one that the handler asked for
    error: str | None
    diagnostics: str | None
    progress: list[tuple[str | None, float | None]]
    enqueued: list[Enqueued]
    steps: dict[str, Any]  # all that are stored by now, by name; a sleep has its timedelta
    waits_for: str | None
    children: dict[str, list[Enqueued]]


def run_handler(
    handler: Handler, payload: object = _NO_PAYLOAD, **given: Unpack[AttemptOptions]
) -> Run:
    """Runs one attempt of a handler in this process, with no database.

    `handler` is a task, a plain handler, or "module:name". The keywords are:

    - `attempt` (1), `max_attempts` (3), `name`, `owner`, `tenant`, `group_key`, `meta`, `results`
      and `failed_parents`: what the handler finds on the job.
    - `retry_on` and `middleware`: as for `@queued.task`. A task's own are the default, as are its
      `name` and `max_attempts`.
    - `cancel_at`: the percent of progress at which cancellation is requested; 0 is from the start.
    - `signals`: each signal's data by name, or `queued.WaitTimeout` to let its timeout end.
    - `children`: for each step, a list with each child's result, or an exception to make it fail.
    - `steps`: each step's JSON result, a handled exception, or a `timedelta` for a finished sleep.
      The `steps` of an earlier run also keep its signals and children.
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
        if isinstance(target, TypedHandler):
            given = _declared_by(target) | given
        attempt, max_attempts = given.get("attempt", 1), given.get("max_attempts", 3)
        retry_on = tuple(
            each if isinstance(each, str) else names_of(each)[1]
            for each in given.get("retry_on", ())
        )
        spec = HandlerSpec(None, None, retry_on, max_attempts)
        self.handler = with_middleware(adapt(target, spec), given.get("middleware", ()))
        self._rules = lifecycle.Rules(attempt, max_attempts, at_most_once=False, isolated=False)
        parents = {str(job_id): result for job_id, result in given.get("results", {}).items()}
        record = JobRecord(
            _JOB_ID,
            str(given.get("name") or getattr(target, "__name__", "handler")),
            time.time(),
            max_attempts,
            attempt,
            owner=given.get("owner"),
            parents=encode(parents, "results"),
            meta=checked_meta(given.get("meta", {})),
            tenant=given.get("tenant") or given.get("owner"),
            group_key=given.get("group_key"),
            failed_parents=list(given.get("failed_parents", ())),
            has_steps=True,
        )
        self._jobs = JobList.of(record, encode(payload))
        self._earlier_steps = dict(given.get("steps", {}))
        history = history_of(
            self._earlier_steps, given.get("signals", {}), given.get("children", {})
        )
        used_ids = [child.id for children in history.children.values() for child in children]
        new_ids = itertools.count(max(used_ids, default=_JOB_ID) + 1)
        self._children: dict[str, list[Enqueued]] = {}
        self._progress: list[tuple[str | None, float | None]] = []
        self._enqueued: list[Enqueued] = []
        self._daemon = FakeDaemon(
            MemoryStepStore(history, new_ids, self._note_children),
            on_progress=lambda phase, percent: self._progress.append((phase, percent)),
            on_enqueue=self._note_enqueue,
            cancel_at=given.get("cancel_at"),
        )

    def _note_enqueue(self, job_id: int, name: str, payload: str, options: dict[str, Any]) -> None:
        self._enqueued.append(Enqueued(job_id, name, json.loads(payload), options))

    def _note_children(self, step: str, jobs: list[tuple[int, str, str, dict[str, str]]]) -> None:
        self._children[step] = [
            Enqueued(job_id, name, json.loads(payload), _parsed(options))
            for job_id, name, payload, options in jobs
        ]

    async def execute(self) -> Outcome | None:
        execution = Execution(0, self._jobs, 0, time.monotonic_ns())
        return await execute(self.handler, execution, self._daemon)

    def conclude(self, outcome: Outcome | None) -> Run:
        if self._daemon.steps.mistake:  # It is the test's, and the handler may have caught it.
            raise self._daemon.steps.mistake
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
            value_of(outcome.result),
            None if outcome.delay_s is None else timedelta(seconds=outcome.delay_s),
            outcome.error,
            outcome.diagnostics,
            self._progress,
            self._enqueued,
            steps_after(self._earlier_steps, self._daemon.steps),
            None if is_cancelled else outcome.waits_for,
            self._children,
        )


def _declared_by(task: TypedHandler) -> AttemptOptions:
    """The task's name, and those of its decorator's settings that bear on one attempt."""
    keys = task.settings.keys() & AttemptOptions.__annotations__.keys()
    return cast("AttemptOptions", {"name": task.name, **{key: task.settings[key] for key in keys}})


def _parsed(options: dict[str, str]) -> dict[str, Any]:
    """A child's options arrive as text. Numbers and `meta` get their types back."""
    kinds = {name: OPTIONS[name].value_type.parsed_as for name in options}
    return {
        name: json.loads(text) if kinds[name] in (int, dict[str, str]) else text
        for name, text in options.items()
    }
