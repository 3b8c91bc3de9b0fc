"""Tells a client which job its code is running in.

A job that enqueues its own unique key gets a successor, where anyone else gets that job's id. The
jobs that it enqueues also inherit some of its options.
"""

from __future__ import annotations

import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

INHERITED_VARIABLE = "QUEUED_INHERITED_OPTIONS"
_IDENTIFYING_OPTIONS = ("unique_key", "serial_key", "debounce_key", "owner", "tenant")


class CallingJob(NamedTuple):
    """The defaults stand for code that runs outside any job."""

    id: int | None = None
    inherited: Mapping[str, Any] = {}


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
    def __init__(self, job_id: int, name: str) -> None:
        self._job_id = job_id
        self._name = name
        self._counters: dict[str, Iterator[int]] = {}

    def next_key(self, identity: str) -> EnqueueKey:
        """Enqueues with one identity are told apart by their order."""
        number = next(self._counters.setdefault(identity, itertools.count()))
        return EnqueueKey(self._job_id, f"{number} {identity} {self._name}")


current_step: ContextVar[RunningStep | None] = ContextVar("queued_step", default=None)


def next_enqueue_key(
    groups: Iterable[tuple[str, Mapping[str, Any], Sequence[str]]], connection: object = None
) -> EnqueueKey | None:
    """The key for an enqueue that the calling code is about to make, if it is inside a step.

    Each group is a handler, options and payloads. A payload may differ when the step repeats, for
    example by a timestamp, so only their number counts. On the caller's connection the payloads
    count too: that transaction can record what is done, and the repeat then goes on to other work.
    """
    if (step := current_step.get()) is None:
        return None
    import hashlib  # Most workers have no steps, and start sooner without it.

    digest = hashlib.sha256()
    for name, options, payloads in groups:
        subject = [str(options.get(option) or "") for option in _IDENTIFYING_OPTIONS]
        work = len(payloads) if connection is None else payloads
        digest.update(json.dumps([name, subject, work]).encode())
    return step.next_key(digest.hexdigest()[:32])
