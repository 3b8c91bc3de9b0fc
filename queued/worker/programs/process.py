"""A program's process: its standard output and error, and its answers on descriptor 3."""

from __future__ import annotations

import os
import select
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Protocol

from queued.system import processes
from queued.system.os_text import encodable

_KEPT_BYTES = 8000
_READ_BYTES = 65536
_MAX_READS_AT_ONCE = 64  # A program that never stops writing must not keep its caller here.
_DEFAULT_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ)  # Python ignores these, and a child inherits it


class WriteOutput(Protocol):
    def __call__(self, data: bytes, stream: str, /, *, of_job: bool = True) -> None:
        """Passes output on. Unless it is `of_job`, it does not belong to the running job."""


class Process:
    """Starting one raises OSError if the program cannot be run. `variables` must be encodable."""

    def __init__(
        self, arguments: Sequence[str], variables: Mapping[str, str], stdin: int, write: WriteOutput
    ) -> None:
        self.status: int | None = None
        self.closed: str | None = None  # its input or descriptor 3, if it has closed either
        self.on_answers: Callable[[bytes], None] = lambda _: None
        self.is_for_job = True  # Its output now belongs to the job that is running.
        self.tails = {"stdout": b"", "stderr": b""}  # the end of each stream
        self._write = write
        self._streams: dict[int, str] = {}
        self._poller = select.poll()
        with ExitStack() as ours, ExitStack() as theirs:
            inherited = [stdin]
            for stream in ("stdout", "stderr", "answers"):
                reading, writing = os.pipe()
                ours.callback(os.close, reading)
                theirs.callback(os.close, writing)
                self._streams[reading] = stream
                inherited.append(writing)
            self.pid = os.posix_spawnp(
                encodable(arguments[0]),
                list(map(encodable, arguments)),
                variables,
                file_actions=[(os.POSIX_SPAWN_DUP2, fd, n) for n, fd in enumerate(inherited)],
                setpgroup=0,
                setsigdef=_DEFAULT_SIGNALS,
            )
            self._exited = processes.pidfd_open(self.pid)
            ours.callback(os.close, self._exited)
            self.close = ours.pop_all().close
        for fd in (self._exited, *self._streams):
            self._poller.register(fd, select.POLLIN)

    def text(self, stream: str) -> str:
        """The end of what it has written to "stdout" or "stderr"."""
        return self.tails[stream].decode(errors="replace")

    def wait(self, timeout_s: float | None = None, writable: int | None = None) -> bool:
        """Waits for the next output or the exit, or until its input `writable` has room.

        Returns whether it has.
        """
        if writable is not None:
            self._poller.register(writable, select.POLLOUT)
        ready = self._poller.poll(None if timeout_s is None else timeout_s * 1000)
        if writable is not None:
            self._poller.unregister(writable)
        has_room = False
        for fd, events in ready:
            if fd != writable:
                self._take(fd)
            elif events & select.POLLERR:
                self.closed = "its standard input"
            else:
                has_room = True
        if self.status is not None:
            self.read_waiting()
        return has_room

    def read_waiting(self) -> None:
        """Reads what it has written by now."""
        for _ in range(_MAX_READS_AT_ONCE):
            if not (ready := self._poller.poll(0)):
                return
            for fd, _events in ready:
                self._take(fd)

    def _take(self, fd: int) -> None:
        if fd == self._exited:
            self.status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
            self._poller.unregister(fd)
            _end_leftovers()
        elif not (data := os.read(fd, _READ_BYTES)):
            self._poller.unregister(fd)
            if self._streams[fd] == "answers":
                self.closed = "descriptor 3"
        elif (stream := self._streams[fd]) == "answers":
            self.on_answers(data)
        else:
            self._write(data, stream, of_job=self.is_for_job)
            self.tails[stream] = (self.tails[stream] + data)[-_KEPT_BYTES:]

    def wait_for_exit(self) -> int:
        """Reads until it exits, ends what it has left behind, and returns its status."""
        while self.status is None:
            self.wait()
        return self.status

    def kill(self, after_s: float = 0) -> int | None:
        """Kills it, unless it exits within `after_s`. Returns its status if it did."""
        deadline = time.monotonic() + after_s
        while self.status is None and (left_s := deadline - time.monotonic()) > 0:
            self.wait(left_s)
        own_status = self.status
        if self.status is None:
            os.kill(self.pid, signal.SIGKILL)
            self.wait_for_exit()
        return own_status


def _end_leftovers() -> None:
    """A worker for programs has no other children, and adopts every orphan."""
    with suppress(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)
        while True:
            processes.kill_descendants()
            os.waitpid(-1, 0)
