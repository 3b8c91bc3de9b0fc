"""The steps of one attempt: which are stored, which are running, and whether it has ended early."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import TYPE_CHECKING

from queued import integrations
from queued.errors import InvalidValue, JobCancelled, QueuedError
from queued.model.calling_job import RunningStep, current_branch, current_step
from queued.model.outcome import Suspended, Wait
from queued.model.values import checked_text
from queued.protocol.steps import CALL, CHILDREN, SIGNAL, SLEEP, Step
from queued.worker.context.error_origins import ErrorOrigins, Origin
from queued.worker.context.step_store import StepStore

if TYPE_CHECKING:
    from asyncio import Task

MAX_STEPS = 100_000
MAX_RESULT_BYTES = 1024 * 1024
MAX_TOTAL_BYTES = 32 * 1024 * 1024
_KINDS = {CALL: "a step", SLEEP: "a sleep", SIGNAL: "a signal", CHILDREN: "a call of children"}


class Steps:
    """A job may run its steps in several threads or tasks."""

    def __init__(
        self,
        store: StepStore,
        batch: int,
        job_id: int,
        has_stored: bool,
        is_cancel_requested: Callable[[], bool],
    ) -> None:
        self.store = store
        self.batch = batch
        self.job_id = job_id
        # Once it is set, it is the attempt's outcome, whatever the handler returns or raises.
        self.ending: BaseException | None = None
        self.is_cleaning_up = False  # The handler has been told of a cancellation.
        self.is_aborted = False
        self.running: set[StepCall] = set()
        self.origins = ErrorOrigins()
        self._is_cancel_requested = is_cancel_requested
        self._lock = threading.RLock()
        self._used: set[str] = set()
        self._earlier: dict[str, Step] | None = None if has_stored else {}
        # Each is stored with the next step that follows it, so it is kept with its own time.
        self._failures: dict[str, tuple[Step, float]] = {}
        self._count = self._bytes = 0

    @property
    def is_loaded(self) -> bool:
        return self._earlier is not None

    def earlier(self) -> dict[str, Step]:
        """The steps of earlier attempts, by name. They are read once, on first use."""
        with self._lock:
            if self._earlier is None:
                stored = self.store.load(self.job_id)
                self._count = max((step.number + 1 for step in stored), default=0)
                self._bytes = sum(map(_size, stored))
                self._earlier = {step.name: step for step in stored}
            return self._earlier

    def begin(self, name: str, kind: str, *, heeds_cancel: bool = True) -> StepCall:
        """Takes the name for this attempt. The caller must end the call."""
        checked_text(name, "A step's name")
        stored = self.earlier().get(name)
        if stored is None and heeds_cancel:
            self.check_running()
            self.heed_cancel()
        with self._lock:
            self.check_running()
            if name in self._used:
                raise InvalidValue(
                    f"The step name {name!r} is used twice in this attempt. "
                    "In a loop, put the item's id in the name.",
                    "name",
                )
            if stored is None and self._count >= MAX_STEPS:
                raise InvalidValue(
                    f"A job can have at most {MAX_STEPS:,} steps. Split it up.", "name"
                )
            if stored and stored.kind != kind:
                raise InvalidValue(
                    f"{name!r} was {_KINDS[stored.kind]} in an earlier attempt. Rename it.", "name"
                )
            self._used.add(name)
            self.running.add(call := StepCall(self, name, kind, stored, list(self._failures)))
        return call

    def check_running(self) -> None:
        """Raises the attempt's ending again, except in a step that is being allowed to finish."""
        if self.ending is None:
            return
        step = current_step.get()
        if step and isinstance(step.error_in_hand(), Suspended):
            step.interrupt()  # It has come from a thread that does not know the step.
        if not (step and step.may_finish):
            raise type(self.ending)(*self.ending.args)

    def end_attempt(self, ending: BaseException) -> BaseException:
        """Returns the exception to raise. The steps that the calling code is in cannot finish."""
        with self._lock:
            self.ending = self.ending or ending
        if step := current_step.get():
            step.interrupt()
        return ending

    def abort(self) -> None:
        """Cancels the async steps that a suspension is letting finish."""
        if self.ending is None:
            return  # The cancellation of the job's own task reaches them.
        self.is_aborted = True
        for call in list(self.running):
            if call.task and not (loop := call.task.get_loop()).is_closed():
                loop.call_soon_threadsafe(call.task.cancel)

    def heed_cancel(self, is_requested: bool = False) -> None:
        """Raises JobCancelled the first time that it finds a request to cancel."""
        if not self.is_cleaning_up and (is_requested or self._is_cancel_requested()):
            self.is_cleaning_up = True
            raise JobCancelled(f"Job {self.job_id} was cancelled.")

    def note_cancel_request(self) -> None:
        """The database knows of a request before the daemon has passed it on."""
        self._is_cancel_requested = lambda: True

    def numbered(self, step: Step) -> Step:
        """Gives a new step its number, and counts it against the limits."""
        is_too_large = step.kind == CALL and len((step.result or "").encode()) > MAX_RESULT_BYTES
        with self._lock:
            if is_too_large or self._bytes + _size(step) > MAX_TOTAL_BYTES:
                raise InvalidValue(
                    f"The step {step.name!r} ran, but its result is too large: a step can store "
                    "1 MiB of JSON, and a job 32 MiB. Store it elsewhere and return its address.",
                    "result",
                )
            self._count += 1
            self._bytes += _size(step)
            return step._replace(number=self._count - 1)

    def note_failure(self, step: Step) -> None:
        with self._lock:
            self._failures[step.name] = self.numbered(step), monotonic()

    def failures(self, names: list[str]) -> list[Step]:
        """Those of the named failures that are not stored yet."""
        with self._lock:
            found = [self._failures[name] for name in names if name in self._failures]
        return [step._replace(ended_s_ago=monotonic() - ended) for step, ended in found]

    def forget_failures(self, names: list[str]) -> None:
        with self._lock:
            for name in names:
                self._failures.pop(name, None)


class StepCall:
    """One use of a step's name in an attempt. It counts as running until `end`."""

    def __init__(
        self, steps: Steps, name: str, kind: str, stored: Step | None, failures: list[str]
    ) -> None:
        self.steps = steps
        self.name = name
        self.kind = kind
        self.stored = stored
        self.task: Task[str] | None = None  # the one that runs an async step
        self._duration_ms: float | None = None  # of its function
        self._branch = current_branch()
        self._failures = failures  # those that the handler had gone on from when this began

    def __enter__(self) -> StepCall:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, Exception):
            self.steps.origins.note(Origin(error, self.name, self._duration_ms))
        self.end()

    def end(self) -> None:
        self.steps.running.discard(self)

    def stored_result(self) -> str | None:
        """The result from an earlier attempt, if any. It raises an error that one has handled."""
        if self.stored and self.stored.error:
            from queued.worker.context import handled_errors  # Most workers start sooner without.

            raise handled_errors.load(self.stored.error)
        return self.stored and self.stored.result

    @contextmanager
    def running_function(self) -> Iterator[RunningStep]:
        """Lets the enqueues in this block know their step, and notes an error that leaves it."""
        steps = self.steps
        outer = current_step.get()
        step = RunningStep(steps.job_id, self.name, steps.store.is_durable, outer, self._branch)
        integrations.begin_step(step)
        token = current_step.set(step)
        began = monotonic()
        try:
            try:
                yield step
            finally:
                self._duration_ms = 1000 * (monotonic() - began)
            steps.check_running()  # The function may have caught a suspension.
            if library := integrations.library_with_open_writes(step):
                raise steps.end_attempt(_not_committed(self.name, library))
        except (Wait, JobCancelled):
            raise  # These end the attempt, and say nothing about the step.
        except Exception as error:
            if step.may_finish:
                from queued.worker.context import handled_errors

                steps.note_failure(self._as_step(None, error=handled_errors.dump(error)))
            raise
        finally:
            step.may_finish = False
            current_step.reset(token)

    def _as_step(
        self, result: str | None, sleep_s: float | None = None, error: str | None = None
    ) -> Step:
        return Step(0, self.name, result, sleep_s, self.kind, error, duration_ms=self._duration_ms)

    def to_store(self, result: str | None, sleep_s: float | None = None) -> list[Step]:
        """This step, after the failures that it makes part of the history."""
        own = self.stored or self.steps.numbered(self._as_step(result, sleep_s))
        return [*self.steps.failures(self._failures), own]

    def store(self, result: str | None, sleep_s: float | None = None) -> Step:
        """Returns when the step is committed, with the step as the database then has it."""
        steps = self.steps
        stored = steps.store.store(steps.batch, steps.job_id, self.to_store(result, sleep_s))
        self.mark_stored(stored.step)
        if stored.is_cancel_requested:
            steps.note_cancel_request()
        return stored.step

    def mark_stored(self, step: Step) -> None:
        self.stored = step
        self.steps.forget_failures(self._failures)

    def suspension(self) -> BaseException:
        """Suspends the job until this stored step has its result. Returns what to raise."""
        assert self.stored
        self.steps.heed_cancel()
        if self.steps.failures(self._failures):
            self.store(None)
        return self.steps.end_attempt(Suspended(self.name, self.stored.sleep_s))


def _not_committed(name: str, library: str) -> QueuedError:
    return QueuedError(
        f"The step {name!r} was not stored, because it left its writes in an open {library} "
        "transaction. Begin and commit the transaction inside the step's function."
    )


def _size(step: Step) -> int:
    return sum(len((text or "").encode()) for text in (step.name, step.result, step.error))
