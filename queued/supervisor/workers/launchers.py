"""The two ways to start a group's workers: each as a new interpreter, or forked from a template."""

from __future__ import annotations

import asyncio
import os
import signal
import socket
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from queued.logs import log
from queued.protocol.messages import Load
from queued.protocol.template import DECLINED, MAX_MESSAGE_BYTES, REQUEST, Descriptors
from queued.supervisor.children import BOOT, Children
from queued.supervisor.workers.process import EXIT_GRACE_S, Launch
from queued.system import processes


class InterpreterLauncher(NamedTuple):
    """Each worker is a new interpreter, which imports the application for itself."""

    children: Children
    python: Path
    variables: dict[str, str]
    load: Load
    max_loading: int = 4  # More would only slow each other, and a worker may come free meanwhile.

    def launch(self, launch: Launch) -> None:
        launch.on_pid(self.start(launch.descriptors, launch.on_exit))

    def start(self, own: Descriptors, on_exit: Callable[[int], None], *more_fds: int) -> int:
        fds = (own.shared, own.orders, own.reports, *more_fds)
        command = [str(self.python), "-u", BOOT, "queued.worker.main", *map(str, fds)]
        return self.children.start_worker(
            command, on_exit, env=self.variables, pass_fds=fds, stdout=own.stdout, stderr=own.stderr
        )

    def close(self) -> None:
        """It holds nothing."""


class TemplateLauncher:
    """Workers are forked from a template process, which is started whenever there is none."""

    def __init__(self, interpreter: InterpreterLauncher) -> None:
        self.load = interpreter.load
        self.max_loading = 16  # Requests that arrive together share one of their two forks.
        self._interpreter = interpreter
        self._template: _Template | None = None

    def launch(self, launch: Launch) -> None:
        if not (self._template and self._template.is_open):
            self._template = _Template(self._interpreter, launch.descriptors, self.launch)
        self._template.request(launch)

    def close(self) -> None:
        if self._template:
            self._template.dismiss()


class _Template:
    """One template process. It loads over the pipes of its first worker, so its output and its
    failure are that worker's."""

    def __init__(
        self, interpreter: InterpreterLauncher, own: Descriptors, relaunch: Callable[[Launch], None]
    ) -> None:
        self._children = interpreter.children
        self._handlers = list(interpreter.load.handlers)
        self._relaunch = relaunch
        self._waiting: deque[Launch] = deque()  # Each holds copies of its descriptors.
        self._as_worker: Launch | None = None  # if it has declined to be a template
        self._has_forked = self._is_dismissed = False
        self.is_open = True
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, ExitStack() as on_error:
            on_error.enter_context(self._control)
            self._pid = interpreter.start(own, self._on_exit, theirs.fileno())
            on_error.pop_all()
        self._control.setblocking(False)
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._control, self._read_answers)
        self._children.announcers.add(self._read_answers)

    def request(self, launch: Launch) -> None:
        with ExitStack() as on_error:
            copies = []
            for fd in launch.descriptors:
                copies.append(os.dup(fd))
                on_error.callback(os.close, copies[-1])
            with suppress(ConnectionError):  # Its exit will deal with the request.
                socket.send_fds(self._control, [REQUEST], copies)
            on_error.pop_all()
        self._waiting.append(launch._replace(descriptors=Descriptors(*copies)))
        launch.on_pid(self._pid)

    def dismiss(self) -> None:
        self._is_dismissed = True
        if self.is_open:
            self._control.shutdown(socket.SHUT_WR)
            self._loop.call_later(EXIT_GRACE_S, self._kill)

    def _kill(self) -> None:
        if self.is_open:
            self._children.signal_tree(self._pid, signal.SIGKILL)

    def _read_answers(self) -> None:
        while self.is_open:
            try:
                answer = self._control.recv(MAX_MESSAGE_BYTES)
            except BlockingIOError:
                return
            except ConnectionResetError:  # It left a request unread. Its answers still follow.
                continue
            if self._waiting and answer == DECLINED:
                self._as_worker = self._waiting.popleft()
                _close(self._as_worker)
                self._close_control()
                self._loop.call_soon(self._hand_over)
            elif self._waiting and answer.isdigit():
                self._has_forked = True
                _close(launch := self._waiting.popleft())
                self._children.adopt_worker(int(answer), launch.on_exit)
                launch.on_pid(int(answer))
            else:  # It is exiting, or the application has closed or written to the socket.
                self._loop.remove_reader(self._control)
                self._loop.call_later(EXIT_GRACE_S, self._kill)
                return

    def _close_control(self) -> None:
        if self.is_open:
            self.is_open = False
            self._children.announcers.remove(self._read_answers)
            self._loop.remove_reader(self._control)
            self._control.close()

    def _on_exit(self, status: int) -> None:
        self._read_answers()
        self._close_control()
        if self._as_worker:
            return self._as_worker.on_exit(status)
        if self._has_forked and not self._is_dismissed:
            error = f"it {processes.describe_exit(status)}"
            log.warning("template.lost", handlers=self._handlers, pid=self._pid, error=error)
            self._hand_over()
        while self._waiting:
            _close(launch := self._waiting.popleft())
            launch.on_exit(status)

    def _hand_over(self) -> None:
        """Gives the requests that it will not answer to the next template."""
        while self._waiting:
            launch = self._waiting.popleft()
            try:
                if self._is_dismissed:
                    launch.on_exit(0)
                else:
                    self._relaunch(launch)
            except OSError as error:
                with suppress(OSError):
                    os.write(launch.descriptors.stderr, f"Cannot start: {error}\n".encode())
                launch.on_exit(1)
            _close(launch)


def _close(launch: Launch) -> None:
    for fd in launch.descriptors:
        os.close(fd)
