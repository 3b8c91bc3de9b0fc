"""Reads the lines that a program writes to descriptor 3 about one job."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from queued.errors import InvalidValue, WaitTimeout, WrongState
from queued.model.outcome import Kind, Outcome, wait
from queued.model.values import MAX_BYTES, checked_text
from queued.worker import responses
from queued.worker.context.job_context import JobContext

WAIT_IS_OVER = Outcome(Kind.WAITING, delay_s=0)  # The job runs again, and finds it among its steps.
_BLANK = "it is blank, as when PHP's json_encode has failed"


class Answers:
    """`finished` names the steps that the program was given.

    With `ends_at_outcome`, what follows the first outcome is left in `unread`.
    """

    def __init__(
        self, job: JobContext, finished: Collection[str], *, ends_at_outcome: bool
    ) -> None:
        self._job = job
        self._finished = finished
        self._ends_at_outcome = ends_at_outcome
        self._lines = 0
        self._blank: str | None = None
        self._suspend: Callable[[], object] | None = None
        self.unread = bytearray()
        self.outcome: Outcome | None = None
        self.malformed: str | None = None

    def feed(self, data: bytes) -> None:
        self.unread += data
        start = 0
        try:
            while (
                self._is_reading()
                and b"\n" in data
                and (end := self.unread.find(b"\n", start)) >= 0
            ):
                line, start = self.unread[start:end], end + 1
                if line.strip():
                    self._take(json.loads(line))
                else:
                    self._note_blank()
                self._lines += 1
            if len(self.unread) - start > 2 * MAX_BYTES:
                raise InvalidValue("it is longer than 32 MiB")
        except (ValueError, TypeError, RecursionError, WrongState) as error:
            self.malformed = self.malformed or self._complaint(error)
        del self.unread[: None if self.malformed else start]

    def close(self) -> None:
        """The program has exited. A blank line is harmless only if it has given an outcome."""
        if self.unread:
            self.feed(b"\n")
        if self.outcome is None:
            self.malformed = self.malformed or self._blank

    def final(self) -> Outcome | None:
        """The outcome, once it is known to stand. A sleep or a wait for a signal is stored now."""
        if self._suspend:
            self._suspend()  # It raises Suspended, as in any handler.
        return self.outcome

    def _is_reading(self) -> bool:
        return not self.malformed and not (self._ends_at_outcome and self.outcome)

    def _complaint(self, problem: object) -> str:
        return f"Line {self._lines + 1} on descriptor 3 is malformed: {problem}"

    def _note_blank(self) -> None:
        if self._ends_at_outcome:  # Waiting for a better line could last until the timeout.
            raise InvalidValue(_BLANK)
        self._blank = self._blank or self._complaint(_BLANK)

    def _take(self, answer: Any) -> None:
        if not isinstance(answer, dict):
            raise InvalidValue("it is not a JSON object")
        if (job_id := answer.pop("id", self._job.id)) != self._job.id:
            raise InvalidValue(f"it is about job {job_id!r:.40}, and job {self._job.id} is running")
        keys = answer.keys()
        if isinstance(answer.get("success"), bool):
            self._end(_response(answer))
        elif "wait" in keys and keys <= {"wait", "message", "data", "pause"}:
            self._end(_wait(answer))
        elif keys == {"sleep", "duration"}:
            self._end_with_wait(self._job.sleep, answer["sleep"], answer["duration"])
        elif "wait_signal" in keys and keys <= {"wait_signal", "timeout"}:
            self._end_with_wait(self._wait_signal, answer["wait_signal"], answer.get("timeout"))
        elif "step" in keys and keys <= {"step", "data"}:
            self._job.record_step(answer["step"], answer.get("data"))
        elif answer == {"cancelled": True}:
            self._end(Outcome(Kind.CANCELLED))
        elif answer and keys <= {"phase", "percent"}:
            self._job.progress(**answer)
        else:
            raise InvalidValue(
                "it needs a boolean success, wait, sleep and duration, wait_signal, step, phase, "
                "percent or cancelled"
            )

    def _end(self, outcome: Outcome) -> None:
        self.outcome, self._suspend = outcome, None

    def _end_with_wait(self, wait: Callable[[str, Any], object], name: Any, time: Any) -> None:
        name = checked_text(name, "A step's name")
        duration = None if time is None else responses.delay_from(time)
        if name in self._finished:
            raise InvalidValue(f"the step {name!r} is among the job's steps, so its wait is over")
        self.outcome, self._suspend = WAIT_IS_OVER, partial(wait, name, duration)

    def _wait_signal(self, name: str, timeout: Any) -> None:
        earlier = self._job.step_state.earlier().get(name)
        try:
            self._job.wait_signal(name, timeout)
        except WaitTimeout:
            if earlier and earlier.error:  # The program was told, and has not handled it.
                raise


def _wait(answer: dict[str, Any]) -> Outcome:
    if not isinstance(pause := answer.get("pause", False), bool):
        raise InvalidValue("pause must be true or false")
    delay = responses.delay_from(answer["wait"])
    return responses.returned(wait(answer.get("message"), delay, answer.get("data"), pause=pause))


def _response(answer: dict[str, Any]) -> Outcome:
    """A failure may have an `error` and `diagnostics`, which only operators see."""
    private = {key: answer.pop(key) for key in ("error", "diagnostics") if key in answer}
    outcome = responses.returned(answer)
    if outcome.kind is not Kind.FAILED or not private:
        return outcome
    error = str(private.get("error") or outcome.error)
    described = responses.failure(error, str(private.get("diagnostics") or error))
    return outcome._replace(error=described.error, diagnostics=described.diagnostics)
