"""One worker process, from the supervisor's side: what it is told, and what its events mean."""

from __future__ import annotations

import asyncio
import os
import signal
import time
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, Protocol

import msgspec

from queued import wire
from queued.outcome import Kind, Outcome
from queued.supervisor import pipes
from queued.supervisor.batch import Batch
from queued.supervisor.children import BOOT, Children
from queued.supervisor.transcript import Transcript
from queued.system import processes

_TERM_GRACE_S = 2.0
_LONGEST_NAP_MS = 25
_MOST_BATCHES_FOR_A_NAP = 8
_ON_THE_WIRE = attrgetter(
    "id", "name", "attempt", "max_attempts", "run_at", "owner", "payload", "parents"
)
_decode_lines = msgspec.json.Decoder().decode_lines


def _events_in(lines: bytearray) -> Iterable[Any]:
    try:
        return _decode_lines(lines)
    except msgspec.MsgspecError:  # the events before the bad line say which job has started
        return map(msgspec.json.decode, lines.splitlines())


class Employer(Protocol):
    def on_ready(self, worker: Worker, problems: dict[str, str]) -> None: ...
    def on_batch_over(self, worker: Worker, batch: Batch, grown_bytes: int) -> None: ...
    def on_broken(self, problems: dict[str, str]) -> None: ...
    def before_blame(self) -> None: ...
    def on_gone(self, worker: Worker, cause: str) -> None: ...


class Worker:
    def __init__(
        self,
        employer: Employer,
        children: Children,
        python: str,
        variables: dict[str, str],
        load_order: dict[str, Any],
        log_output: bool,
    ) -> None:
        self._employer = employer
        self._children = children
        self.batches: dict[int, Batch] = {}
        self.kinds: dict[str, bool] | None = None  # the handlers it has loaded: is each async?
        self.is_async = False  # once it has run an async job, it runs no others
        self.leaving = False  # it takes no more work
        self.loaded_bytes = self.resident_bytes = 0
        self.runs_commands = all(command for _, command, _ in load_order["handlers"].values())
        self._blame: Outcome | None = None  # for batches without a verdict, if we kill it
        self._unread = bytearray()
        self._loop = asyncio.get_running_loop()

        fds: list[int] = []
        try:
            for make in (pipes.pipe, pipes.pipe, os.pipe, os.pipe):
                fds += make()
            their_orders, orders, events, their_events, out, their_out, err, their_err = fds
            self.pid = children.start_worker(
                [python, "-u", BOOT, "queued.worker.main", str(their_orders), str(their_events)],
                self._on_gone,
                env=variables,
                pass_fds=[their_orders, their_events],
                stdout=their_out,
                stderr=their_err,
            )
            fds = [their_orders, their_events, their_out, their_err]
        finally:
            for fd in fds:
                os.close(fd)
        self._orders = pipes.Outlet(orders)
        self._events = pipes.Inlet(events, self._on_data)
        self._transcript = Transcript(self.batches, out, err, enabled=log_output)
        self._send(load_order)

    def _send(self, order: object) -> None:
        self._orders.write(msgspec.json.encode(order) + b"\n")

    def run(self, batch: Batch) -> None:
        batch.worker = self
        self._events.wake()
        self.is_async = batch.is_async
        self.batches[batch.number] = batch
        jobs = list(map(_ON_THE_WIRE, batch.jobs))
        self._send([wire.RUN, batch.number, batch.deadline, batch.is_async, jobs])

    def catch_up(self) -> None:
        self._events.read()

    def _on_data(self, data: bytes) -> None:
        self._unread += data
        if (end := data.rfind(b"\n")) < 0:
            return
        end += len(self._unread) - len(data) + 1
        lines, self._unread = self._unread[:end], self._unread[end:]
        self._transcript.catch_up()
        now = time.monotonic()
        try:
            for event in _events_in(lines):
                if event[0] == wire.DONE:
                    batch = self.batches[event[1]]
                    batch.slots.completed(batch, event[2], event[3])
                    batch.since = now
                else:
                    _EVENTS[event[0]](self, *event[1:])
        except (msgspec.MsgspecError, LookupError, TypeError, ValueError):
            self._events.close()
            self.kill(Outcome(Kind.CRASHED, error="Something wrote to the worker's own descriptor"))
            return
        self._nap_while_it_works()

    def _nap_while_it_works(self) -> None:
        """Reading each outcome as it comes would cost more than many a job does."""
        if 0 < len(self.batches) <= _MOST_BATCHES_FOR_A_NAP:
            left_ms = min(batch.expected_ms_left() for batch in self.batches.values())
            if left_ms > 1:
                self._events.nap(min(left_ms * 0.9, _LONGEST_NAP_MS) / 1000)

    def _on_ready(self, kinds: dict[str, bool], problems: dict[str, str], resident: int) -> None:
        self.kinds = kinds
        self.loaded_bytes = self.resident_bytes = resident
        self._employer.on_ready(self, problems)

    def _on_begin(self, number: int) -> None:
        batch = self.batches[number]
        batch.since = time.monotonic()
        batch.slots.began(batch)

    def _on_end(self, number: int, took_ms: float, fields: list[Any]) -> None:
        batch = self.batches[number]
        outcome = Outcome(Kind(fields[0]), *fields[1:])
        if outcome.kind is Kind.UNSTARTED:
            self._employer.on_broken({batch.jobs[batch.position].name: str(outcome.error)})
        elif outcome.kind is Kind.FAILED and batch.verdict and not batch.is_async:
            # It has a SIGTERM handler of its own, and failed because we stopped it. What it left
            # must be dead before a retry can start.
            self.kill(batch.verdict)
            outcome = batch.verdict
        batch.slots.ended(batch, took_ms, outcome)
        batch.since = time.monotonic()

    def _on_idle(self, number: int, resident_bytes: int) -> None:
        self._transcript.close_lines()
        batch = self.batches.pop(number)
        grown_bytes, self.resident_bytes = resident_bytes - self.resident_bytes, resident_bytes
        self._employer.on_batch_over(self, batch, grown_bytes)
        batch.slots.release(batch)

    def _on_aborted(self, number: int, stopped: bool) -> None:
        batch = self.batches[number]
        if stopped:
            assert batch.verdict
            self._end_running(batch, batch.verdict)
            self._on_idle(number, self.resident_bytes)
        else:
            self.kill(Outcome(Kind.STOPPED, error="Its process was ended to stop another job"))

    def _on_progress(self, job_id: int, phase: str | None, percent: float | None) -> None:
        if batch := self._transcript.batch_of(job_id):
            noticed = batch.notice()
            noticed.phase, noticed.percent = phase, percent

    def _on_output(self, job_id: int | None, stream: str, level: str, text: str) -> None:
        self._transcript.log(job_id, stream, level, text)

    def stop(self, batch: Batch, verdict: Outcome, *, at_once: bool = False) -> None:
        """Ends the batch's running job with this outcome, at the least cost to other jobs."""
        if batch.verdict:
            return
        batch.verdict = verdict
        if at_once:
            self.kill(verdict)
        elif batch.is_async:
            self._send([wire.ABORT, batch.number])
            self._loop.call_later(_TERM_GRACE_S, self._on_no_answer, batch)
        else:
            self.leaving = True
            self._children.signal_tree(self.pid, signal.SIGTERM)
            self._loop.call_later(_TERM_GRACE_S, self.kill, verdict)

    def _on_no_answer(self, batch: Batch) -> None:
        """Some job is blocking the event loop, and it need not be the one that ran out of time."""
        self.catch_up()
        if batch.number not in self.batches or self._blame:
            return
        if sum(other.running is not None for other in self.batches.values()) > 1:
            for other in self.batches.values():
                if other.verdict and other.verdict.kind is Kind.TIMEOUT:
                    other.verdict = other.verdict._replace(kind=Kind.INTERRUPTED)
        self.kill(Outcome(Kind.INTERRUPTED, error="A job blocked the event loop that it shared"))

    def kill(self, blame: Outcome) -> None:
        self.leaving = True
        self._blame = self._blame or blame
        self._children.signal_tree(self.pid, signal.SIGKILL)

    def dismiss(self) -> None:
        """For a worker with no batch. It exits by itself, unless a thread holds it up."""
        self.leaving = True
        self._orders.close()
        self._loop.call_later(_TERM_GRACE_S, self._children.signal_tree, self.pid, signal.SIGKILL)

    def _on_gone(self, status: int) -> None:
        self.leaving = True
        self.catch_up()
        self._employer.before_blame()
        last_words = self._transcript.close()
        self._events.close()
        self._orders.close()
        cause = processes.describe_exit(status)
        self._employer.on_gone(self, f"{cause}: {last_words[-500:]}" if last_words else cause)
        suspects = sum(batch.running is not None for batch in self.batches.values())
        death = self._blame or Outcome(
            Kind.CRASHED,
            error=f"The worker {cause}",
            diagnostics=f"The worker (pid {self.pid}) {cause}.\n{last_words}".strip(),
        )
        if death.kind is Kind.CRASHED and suspects > 1:
            death = death._replace(kind=Kind.INTERRUPTED)
        while self.batches:
            batch = self.batches.pop(next(iter(self.batches)))
            self._end_running(batch, batch.verdict or death)
            batch.slots.release(batch)

    def _end_running(self, batch: Batch, outcome: Outcome) -> None:
        if batch.running and batch.since is not None:
            batch.slots.ended(batch, (time.monotonic() - batch.since) * 1000, outcome)


_EVENTS: dict[str, Callable[..., None]] = {
    wire.READY: Worker._on_ready,
    wire.BEGIN: Worker._on_begin,
    wire.END: Worker._on_end,
    wire.IDLE: Worker._on_idle,
    wire.ABORTED: Worker._on_aborted,
    wire.PROGRESS: Worker._on_progress,
    wire.OUTPUT: Worker._on_output,
}
