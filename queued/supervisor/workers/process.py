"""One worker process, from the supervisor's side. It sends orders, and puts events in the inbox."""

from __future__ import annotations

import asyncio
import itertools
import os
import signal
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import NamedTuple, Protocol

from queued.protocol import messages, shared_state
from queued.protocol.shared_state import SharedState
from queued.protocol.template import Descriptors
from queued.supervisor import events
from queued.supervisor.children import Children
from queued.supervisor.commands import StartBatch
from queued.supervisor.events import Event
from queued.supervisor.workers.output import OutputCollector
from queued.supervisor.workers.reports import ReportReader
from queued.system import processes
from queued.system.inbox import Inbox
from queued.system.memory_file import memory_file
from queued.system.pipes import PipeReader, PipeWriter, large_pipe, open_pipe

EXIT_GRACE_S = 2.0
LOAD_TIMEOUT_S = 300
_READ_PAUSE_S = 0.002
_ids = itertools.count(1)


class Launch(NamedTuple):
    """A request for one worker. The descriptors are closed once `Launcher.launch` returns."""

    descriptors: Descriptors
    # It gets a pid at once. If that process is only to fork the worker, it later gets the worker's.
    on_pid: Callable[[int], None]
    on_exit: Callable[[int], None]


class Launcher(Protocol):
    """How a group's workers are started. Each is then sent `load`."""

    @property
    def load(self) -> messages.Load: ...

    @property
    def max_loading(self) -> int:
        """How many workers should be starting at once."""

    def launch(self, launch: Launch) -> None: ...

    def close(self) -> None:
        """No more workers will be launched."""


class WorkerProcess:
    def __init__(self, launcher: Launcher, children: Children, inbox: Inbox[Event]) -> None:
        self.id = next(_ids)
        self.pid = 0
        self.has_exited = False  # It is set before the WorkerExited event is handled.
        self._children = children
        self._inbox = inbox
        self._killed_because: str | None = None
        self._loop_steps = 0
        self._polled_at = self._stalled_since = 0.0
        with ExitStack() as theirs, ExitStack() as ours:
            theirs.callback(os.close, shared_fd := memory_file())
            os.ftruncate(shared_fd, shared_state.SIZE_BYTES)
            shared = SharedState(shared_fd)
            their_orders, orders = open_pipe(large_pipe, theirs, ours)
            reports, their_reports = open_pipe(large_pipe, ours, theirs)
            stdout, their_stdout = open_pipe(os.pipe, ours, theirs)
            stderr, their_stderr = open_pipe(os.pipe, ours, theirs)
            fds = Descriptors(shared_fd, their_orders, their_reports, their_stdout, their_stderr)
            launcher.launch(Launch(fds, self._on_pid, self._on_exit))
            ours.pop_all()
        self._shared, self._cells = shared, shared.cells
        self._orders = PipeWriter(orders)
        self._report_pipe = PipeReader(reports, self._on_readable)
        self._output = OutputCollector(stdout, stderr, self._on_output)
        self._reports = ReportReader(self.id, self._report_pipe, shared, self._output)
        self._load_timer = asyncio.get_running_loop().call_later(
            LOAD_TIMEOUT_S, self._end_slow_load
        )
        self.send(launcher.load)

    def _on_pid(self, pid: int) -> None:
        self.pid = pid

    def _end_slow_load(self) -> None:
        if not self._reports.has_loaded:
            self._kill(f"it had not loaded after {LOAD_TIMEOUT_S} s")

    def _kill(self, reason: str) -> None:
        self._killed_because = reason
        self._report_pipe.close()
        self.signal_tree(signal.SIGKILL)

    def send(self, order: messages.Order) -> None:
        self._orders.write(messages.encode_order(order))

    def start(self, start: StartBatch) -> None:
        if not self.has_exited:
            self.send(self._reports.expect(start))

    def halt(self, batches: Iterable[int]) -> None:
        """These batches start no more jobs, whether or not they have been sent yet."""
        if not self.has_exited:
            self._cells[shared_state.HALTED_UP_TO] = max(batches, default=0)

    def interrupt(self, batch: int) -> None:
        if self._children.is_worker(self.pid):
            self._cells[shared_state.BATCH_TO_INTERRUPT] = batch
            processes.send([self.pid], shared_state.INTERRUPT_SIGNAL)

    def signal_tree(self, signum: int) -> None:
        self._children.signal_tree(self.pid, signum)

    def dismiss(self) -> None:
        """An idle worker then exits by itself, unless a thread holds it up."""
        self._orders.close()
        asyncio.get_running_loop().call_later(EXIT_GRACE_S, self.signal_tree, signal.SIGKILL)

    def poll(self, now: float) -> None:
        """Reads all that the worker has reported, and whether its event loop is moving."""
        if self.has_exited:
            return
        self._read(self._reports.read_all)
        steps = self._cells[shared_state.LOOP_STEPS]
        if steps and steps == self._loop_steps:
            elapsed = (now - self._polled_at, now - self._stalled_since)
            self._inbox.put(events.LoopStalled(self.id, self._batch_on_loop(), *elapsed))
        else:
            self._loop_steps, self._stalled_since = steps, now
        self._polled_at = now

    def _batch_on_loop(self) -> int | None:
        return self._cells[shared_state.BATCH_ON_LOOP] or None

    def _on_output(self) -> None:
        self._read(self._reports.read_pipes)

    def _on_readable(self) -> None:
        found = self._read(self._reports.read_pipes)
        # Reading each result or line as it comes would cost more than a quick job does.
        last = found[-1] if found else None
        is_quick = isinstance(last, events.JobsCompleted | events.OutputWritten)
        is_flood = isinstance(last, events.OutputWritten) and last.lines[-1].destination == "store"
        if is_flood or (is_quick and self._reports.most_jobs_left() > 20):
            self._report_pipe.pause(_READ_PAUSE_S)

    def _read(self, read: Callable[[], list[Event]]) -> list[Event]:
        had_loaded, found = self._reports.has_loaded, read()
        if not had_loaded:  # Its pid must be known before it counts as loaded.
            self._children.read_announcements()
        if self._reports.is_corrupt and not self._killed_because:
            self._kill("something wrote to its own descriptor")
        for event in found:
            self._inbox.put(event)
        return found

    def _on_exit(self, status: int) -> None:
        self.has_exited = True
        self._load_timer.cancel()
        self._read(self._reports.read_all)
        stderr_tail, unstarted = self._output.stderr_tail, self._reports.unstarted_handlers()
        self._read(self._reports.close)
        for pipe in (self._output, self._report_pipe, self._orders):
            pipe.close()
        cause = processes.describe_exit(status)
        if self._killed_because:
            cause = f"was killed, because {self._killed_because}"
        self._inbox.put(
            events.WorkerExited(
                worker=self.id,
                cause=cause,
                diagnostics=f"The worker (pid {self.pid}) {cause}.\n{stderr_tail}".strip(),
                # SIGKILL comes from outside, as when memory runs out, whichever job is running.
                batch_on_loop=None if status == -signal.SIGKILL else self._batch_on_loop(),
                unstarted_handlers=unstarted,
            )
        )
        self._shared.close()
