"""Tells a client which job its code is running in.

A job that enqueues its own unique key gets a successor, where anyone else gets that job's id. The
jobs that it enqueues also inherit some of its options.
"""

from __future__ import annotations

import itertools
import json
import os
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

INHERITED_VARIABLE = "QUEUED_INHERITED_OPTIONS"


class CallingJob(NamedTuple):
    """The defaults stand for code that runs outside any job."""

    id: int | None = None
    inherited: Mapping[str, Any] = {}
    check_running: Callable[[], None] = lambda: None  # It raises if the job has been suspended.
    # Whether one of these handlers is in the job's own queue.
    shares_queue: Callable[[Sequence[tuple[str, str | None]]], bool] = lambda _: False


_NO_JOB = CallingJob()


def _from_environment() -> CallingJob:
    text = os.environ.get("QUEUED_JOB_ID")
    if not text or not re.fullmatch("[0-9]{1,18}", text):
        return _NO_JOB
    return CallingJob(int(text), json.loads(os.environ.get(INHERITED_VARIABLE) or "{}"))


#: Returns the running job. A command finds it in its environment. A worker runs many jobs, and puts
#: a function of its own here.
find: Callable[[], CallingJob] = _from_environment


class EnqueueKey(NamedTuple):
    """Names one enqueue of a step. A repeat of the step gives that enqueue the same key."""

    job_id: int
    key: str


class RunningStep:
    """A step whose function the calling code is in. `outer` is the step that called it, if any."""

    def __init__(
        self, job_id: int, name: str, is_durable: bool, outer: RunningStep | None, branch: int
    ) -> None:
        self.is_durable = is_durable
        self.branch = branch  # the `current_branch` of the code that called it
        self.may_finish = True  # It is still running, and has not suspended the job itself.
        self._job_id = job_id
        self._name = name
        self._outer = outer
        self._counters: dict[str, Iterator[int]] = {}
        self._is_blocking = branch == current_branch()  # An async step has a task of its own.
        self._callers_error = sys.exc_info()[1]

    def error_in_hand(self) -> BaseException | None:
        """The exception that an `except` or `finally` block inside a blocking step is handling.

        A task cannot tell that from one that the code which runs its loop is handling.
        """
        error = sys.exc_info()[1]
        return error if self._is_blocking and error is not self._callers_error else None

    def is_within(self, other: RunningStep | None) -> bool:
        return self is other or (self._outer is not None and self._outer.is_within(other))

    def interrupt(self) -> None:
        self.may_finish = False
        if self._outer:
            self._outer.interrupt()

    def next_key(self, identity: str) -> EnqueueKey:
        """Enqueues with one identity are told apart by their order."""
        number = next(self._counters.setdefault(identity, itertools.count()))
        return EnqueueKey(self._job_id, f"{number} {identity} {self._name}")


current_step: ContextVar[RunningStep | None] = ContextVar("queued_step", default=None)


def current_branch() -> int:
    """Identifies the asyncio task of the calling code, or its thread if it has none."""
    try:
        return id(sys.modules["asyncio"].current_task())
    except (KeyError, AttributeError, RuntimeError):  # Another thread may be importing asyncio.
        return threading.get_ident()


def next_enqueue_key(
    groups: Iterable[tuple[str, Mapping[str, str], Sequence[str]]],
) -> EnqueueKey | None:
    """The key for an enqueue that the calling code is about to make, if it is inside a step.

    Each group is a handler, options as text, and payloads. All of them count, since a duplicate is
    better than a loss. Only `meta` does not, because each attempt has a trace of its own.
    """
    if (step := current_step.get()) is None or not step.is_durable:
        return None
    import hashlib  # Most workers have no steps, and start sooner without it.

    digest = hashlib.sha256()
    for name, options, payloads in groups:
        given = sorted(item for item in options.items() if item[0] != "meta")
        digest.update(json.dumps([name, given, payloads]).encode())
    return step.next_key(digest.hexdigest()[:32])
