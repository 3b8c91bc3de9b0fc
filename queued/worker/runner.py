"""Runs a batch of jobs, and reports each as it ends."""

from __future__ import annotations

import json
import os
import signal
from collections.abc import Iterator
from time import monotonic
from types import CoroutineType
from typing import Any

from queued import wire
from queued.outcome import Kind, Outcome
from queued.system import processes
from queued.worker import responses
from queued.worker.capture import Capture
from queued.worker.channel import Channel
from queued.worker.command import Command
from queued.worker.context import Home, JobContext
from queued.worker.loading import Loaded

_scan = json.JSONDecoder().raw_decode  # PostgreSQL has checked that nothing follows the value


def start(handler: Loaded, job: list[Any], home: Home) -> Any:
    """Calls the handler. For an async one, that only makes its coroutine."""
    payload = job[6] if type(handler.call) is Command else _scan(job[6].lstrip())[0]
    if not handler.wants_job:
        return handler.call(payload)
    return handler.call(payload, job=JobContext(job, home))


def run_to_end(handler: Loaded, job: list[Any], home: Home) -> Any:
    """Returns what the handler returned, or an Outcome."""
    try:
        value = start(handler, job, home)
        if type(value) is CoroutineType:  # an async function behind a plain decorator
            import asyncio

            return asyncio.run(value)
        return value
    except BaseException as error:
        return responses.raised(error, handler.retry_on)


class Runner:
    def __init__(
        self, channel: Channel, capture: Capture, handlers: dict[str, Loaded], folder: str
    ) -> None:
        self.channel = channel
        self.capture = capture
        self.handlers = handlers
        self.home = Home(folder, channel.mention)
        self.terminated = False
        self._directory = os.readlink(b"/proc/self/cwd")  # unlike getcwd, even if it is deleted

    def run(self, batch: int, deadline: float, jobs: list[list[Any]]) -> None:
        capture, handlers, home = self.capture, self.handlers, self.home
        for job, began in self.turns(batch, deadline, jobs):
            capture.sync_job = job[0]
            value = run_to_end(handlers[job[1]], job, home)
            capture.sync_job = None
            self._tidy()
            if self.terminated:
                capture.finish(job[0])
                return
            self.report(batch, job[0], began, value)

    def _tidy(self) -> None:
        """What a job has left set would fall on the next."""
        signal.alarm(0)
        try:  # noqa: SIM105 (`suppress` would cost more than the call)
            os.chdir(self._directory)
        except OSError:
            pass

    def turns(
        self, batch: int, deadline: float, jobs: list[list[Any]]
    ) -> Iterator[tuple[list[Any], float]]:
        """Each job that may still start, and the time at which it does."""
        self.channel.write(b'["begin",%d]\n' % batch)
        now = monotonic()
        for job in jobs:
            yield job, now
            if (now := monotonic()) >= deadline:
                break
        self.channel.write(b'["idle",%d,%d]\n' % (batch, self._resident_bytes(now)))

    _measured_at = 0.0
    _measured_bytes = 0

    def _resident_bytes(self, now: float) -> int:
        if now - self._measured_at > 0.005:
            self._measured_at, self._measured_bytes = now, processes.resident_bytes(os.getpid())
        return self._measured_bytes

    def report(self, batch: int, job_id: int, began: float, value: object) -> None:
        took_ms = (monotonic() - began) * 1000
        if self.capture.unfinished:
            self.capture.finish(job_id)
        if value is None:
            self.channel.write(b'["done",%d,%.3f,null]\n' % (batch, took_ms))
            return
        outcome = value if type(value) is Outcome else responses.returned(value)
        if outcome.kind is Kind.COMPLETED and outcome.message is None:
            result = _quote(outcome.result).encode()
            self.channel.write(b'["done",%d,%.3f,%b]\n' % (batch, took_ms, result))
        else:
            self.channel.send(wire.END, batch, round(took_ms, 3), outcome)


_quote = json.JSONEncoder(ensure_ascii=False).encode
