"""The daemon's child processes: it starts them, reaps them, and kills what they leave."""

from __future__ import annotations

import asyncio
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import queued
from queued.logs import log
from queued.system import processes

BOOT = str(Path(queued.__file__).with_name("boot.py"))
_KILL_TIMEOUT_S = 10


class Children:
    def __init__(self) -> None:
        processes.adopt_orphans()
        self._unrelated = set(processes.children(os.getpid()))  # such as a private PostgreSQL
        self._watched: dict[int, Callable[[int], None]] = {}
        # Each of these calls `adopt_worker` for the workers that a template has announced so far.
        self.announcers: set[Callable[[], None]] = set()
        self._workers: set[int] = set()
        self._warden: subprocess.Popen[bytes] | None = None
        self._deadline_line = b""
        self._cleanups: set[asyncio.Task[None]] = set()
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._reap)

    def _start(
        self, command: list[str], on_exit: Callable[[int], None], **options: Any
    ) -> subprocess.Popen[bytes]:
        # In a session of its own, so that a signal to the daemon's group is the daemon's to handle.
        process = subprocess.Popen(command, start_new_session=True, **options)

        def on_reaped(status: int) -> None:
            process.returncode = status
            on_exit(status)

        self._watched[process.pid] = on_reaped
        return process

    def start_worker(
        self, command: list[str], on_gone: Callable[[int], None], **options: Any
    ) -> int:
        """`on_gone` gets the exit status, once everything that the worker started is dead too."""
        process = self._start(
            command,
            lambda status: self._on_worker_exit(process.pid, on_gone, status),
            stdin=subprocess.DEVNULL,
            **options,
        )
        self._add_worker(process.pid)
        return process.pid

    def adopt_worker(self, pid: int, on_gone: Callable[[int], None]) -> None:
        """As `start_worker`, for one that was forked elsewhere and is becoming our child."""
        self._watched[pid] = partial(self._on_worker_exit, pid, on_gone)
        self._add_worker(pid)

    def read_announcements(self) -> None:
        """A worker is announced before it becomes our child. So a child that was seen before this
        call, and is unknown after it, is no worker."""
        for read in list(self.announcers):
            read()

    def _add_worker(self, pid: int) -> None:
        self._workers.add(pid)
        self._tell_warden(b"+%d\n" % pid)

    def _on_worker_exit(self, pid: int, on_gone: Callable[[int], None], status: int) -> None:
        self._tell_warden(b"-%d\n" % pid)
        cleanup = asyncio.ensure_future(self._kill_orphans())
        self._cleanups.add(cleanup)
        self._workers.remove(pid)
        cleanup.add_done_callback(self._cleanups.remove)
        cleanup.add_done_callback(lambda _: on_gone(status))

    def is_worker(self, pid: int) -> bool:
        return pid in self._workers

    def signal_tree(self, pid: int, signum: int) -> None:
        """Signals a worker and its descendants. Once it is reaped, its pid may be another's."""
        if pid in self._workers:
            processes.send(processes.tree([pid]), signum)

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                self._unrelated.discard(reaped[0])
                self.read_announcements()
                if on_exit := self._watched.pop(reaped[0], None):
                    on_exit(os.waitstatus_to_exitcode(reaped[1]))

    def _orphans(self) -> set[int]:
        children = set(processes.children(os.getpid()))
        self.read_announcements()
        return children - self._unrelated - set(self._watched)

    async def _kill_orphans(self) -> None:
        """A live worker adopts its own orphans, so any that we have adopted are a dead one's."""
        deadline = time.monotonic() + _KILL_TIMEOUT_S
        while orphans := self._orphans():
            if time.monotonic() > deadline:
                log.error("process.unkillable", pids=sorted(orphans))
                self._unrelated |= orphans
            processes.send(processes.tree(orphans), signal.SIGKILL)
            await asyncio.sleep(0.005)

    def start_warden(self, marker: str, lock_fd: int) -> None:
        def on_exit(status: int) -> None:
            if self._warden and self._warden.stdin:
                log.error("warden.lost", error=f"it {processes.describe_exit(status)}")
                self._warden.stdin.close()
                self._warden = None
                asyncio.get_running_loop().call_later(0.1, self.start_warden, marker, lock_fd)

        self._warden = self._start(
            [sys.executable, "-IS", BOOT, "queued.system.warden", marker],
            on_exit,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            pass_fds=[lock_fd],
            env={k: v for k, v in os.environ.items() if k == "LD_LIBRARY_PATH"},
        )
        assert self._warden.stdin
        os.set_blocking(self._warden.stdin.fileno(), False)
        self._tell_warden(b"".join(b"+%d\n" % pid for pid in self._workers) + self._deadline_line)

    def extend_lease(self, deadline: float) -> None:
        self._deadline_line = b"=%.3f\n" % deadline
        self._tell_warden(self._deadline_line)

    def _tell_warden(self, lines: bytes) -> None:
        if self._warden and self._warden.stdin and lines:
            with suppress(BrokenPipeError):
                if self._warden.stdin.write(lines) != len(lines):
                    self._warden.kill()  # It has stopped reading. Its successor is told everything.

    async def end_all(self) -> None:
        """Workers that were told to retire get a moment to leave by themselves."""
        began = time.monotonic()
        while (self._workers or self._cleanups) and time.monotonic() < began + _KILL_TIMEOUT_S:
            if time.monotonic() > began + 2:
                processes.send(processes.tree(self._workers), signal.SIGKILL)
            await asyncio.sleep(0.005)
        if (warden := self._warden) and warden.stdin:
            self._warden = None
            warden.stdin.close()
            while warden.returncode is None and time.monotonic() < began + _KILL_TIMEOUT_S:
                await asyncio.sleep(0.005)
