"""The `job` that a handler gets."""

from __future__ import annotations

import json
import logging
import os
import time
from collections.abc import Callable, Iterable, MutableMapping
from datetime import datetime, timedelta, timezone
from functools import cached_property
from typing import Any, NamedTuple

from queued import errors, wire
from queued.errors import CommitUnknown, InvalidValue, JobCancelled, QueuedError
from queued.values import checked_delay, encode, encode_each, storable

_CANCEL_CHECK_GAP_S = 0.02


class Home(NamedTuple):
    """How a job reaches its daemon."""

    folder: str  # where cancellation files appear, and the control socket is
    send: Callable[..., None]


class _Log(logging.LoggerAdapter):  # type: ignore[type-arg]
    """A standard logger that also takes values by name: `job.log.info("imported", rows=3)`."""

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> Any:
        standard = ("exc_info", "stack_info", "stacklevel", "extra")
        values = [f" {name}={kwargs.pop(name)!r}" for name in list(kwargs) if name not in standard]
        return f"{msg}{''.join(values)}", kwargs


class JobContext:
    log = _Log(logging.getLogger("queued.job"), {})

    def __init__(self, job: list[Any], home: Home) -> None:
        self.id: int = job[0]
        self.name: str = job[1]
        self.attempt: int = job[2]
        self.max_attempts: int = job[3]
        self._run_at: float = job[4]
        self.owner: str | None = job[5]
        self._parents: str | None = job[7]
        self._home = home
        self._phase: str | None = None
        self._percent: float | None = None
        self._cancel_requested = False
        self._next_cancel_check = 0.0

    @property
    def run_at(self) -> datetime:
        return datetime.fromtimestamp(self._run_at, timezone.utc)

    @cached_property
    def results(self) -> dict[int, Any]:
        """The result of each job that this one waited for, by id."""
        results = json.loads(self._parents or "{}")
        if results is None:
            raise QueuedError(
                "The results of the jobs that this one waited for are over 64 MiB together. "
                "Read them one at a time with Client.get."
            )
        return {int(job_id): result for job_id, result in results.items()}

    @property
    def cancel_file(self) -> str:
        """Appears when cancellation is requested. For programs that the handler starts."""
        return f"{self._home.folder}/cancel-{self.id}"

    @property
    def cancel_requested(self) -> bool:
        if not self._cancel_requested and (now := time.monotonic()) >= self._next_cancel_check:
            self._next_cancel_check = now + _CANCEL_CHECK_GAP_S
            self._cancel_requested = os.path.exists(self.cancel_file)
        return self._cancel_requested

    def check_cancelled(self) -> None:
        """A safe point: raises JobCancelled if someone has asked for the job to stop."""
        if self.cancel_requested:
            raise JobCancelled(f"Job {self.id} was cancelled.")

    def progress(self, phase: str | None = None, percent: float | None = None) -> None:
        """Cheap enough for a tight loop. Percent stays within 0 to 100, and never goes back."""
        if percent is None:
            percent = self._percent
        elif isinstance(percent, (str, bool)) or percent != percent:
            raise InvalidValue("percent must be a number from 0 to 100.", "percent")
        else:
            percent = max(round(float(min(max(percent, 0), 100)), 2), self._percent or 0.0)
        phase = self._phase if phase is None else str(phase)
        if phase != self._phase or percent != self._percent:
            self._phase, self._percent = phase, percent
            self._home.send(wire.PROGRESS, self.id, phase and storable(phase, 200), percent)

    def enqueue(self, name: str, payload: object = {}, **options: Any) -> int:
        """As Client.enqueue, through the daemon: the handler needs no driver and no password."""
        return self._submit(name, [encode(payload)], options)[0]

    def enqueue_many(self, name: str, payloads: Iterable[object], **options: Any) -> list[int]:
        return self._submit(name, encode_each(payloads), options)

    def _submit(self, name: str, payloads: list[str], options: dict[str, Any]) -> list[int]:
        from pathlib import Path

        from queued import control

        if isinstance(options.get("delay"), timedelta):
            options["delay"] = f"{checked_delay(options['delay']).total_seconds():f}s"
        if isinstance(options.get("run_at"), datetime):
            options["run_at"] = options["run_at"].isoformat()
        if isinstance(options.get("after"), Iterable):
            options["after"] = list(options["after"])
        encode([name, options], "options")
        request = {"enqueue": name, "payloads": payloads, "options": options}
        try:
            answer = control.ask(Path(self._home.folder, control.SOCKET), request, 300)
        except QueuedError:
            raise CommitUnknown(
                "The daemon did not answer. The job may have been stored."
            ) from None
        if answer is None:
            raise QueuedError("The daemon is not listening, so the job was not stored.")
        if "error" in answer:
            raise getattr(errors, answer["type"], QueuedError)(answer["error"])
        return list(answer["ids"])
