"""With `preload`, the process that has loaded the handlers runs no jobs, and forks the workers.

Each worker is forked through a short-lived middle process. When that exits, the supervisor adopts
the worker, and from then on treats it like one that it has started itself.
"""

from __future__ import annotations

import gc
import os
import select
import socket
import threading
from contextlib import suppress

from queued.protocol.template import DECLINED, MAX_MESSAGE_BYTES, REQUEST, Descriptors
from queued.system import processes
from queued.worker.loading.descriptors import open_files
from queued.worker.loading.forking import Imported
from queued.worker.output.channel import Channel, exit_with_children


class Template:
    """Make it before the imports."""

    def __init__(self, control_fd: int, own: Descriptors) -> None:
        self._control = socket.socket(fileno=control_fd)
        self._control.set_inheritable(False)
        self._own = own
        self._supervisor = os.getppid()
        self._imported = Imported()

    def problem(self) -> str | None:
        """Why workers must not be forked from this process, if there is a reason."""
        if not (shared := self._imported.inspect()):
            return None
        return (
            f"with preload, every worker would share what the import left open: "
            f"{'; '.join(shared)}. Close it after use, open it in the handler, "
            "or set preload = false"
        )

    def decline(self) -> None:
        """This process goes on as an ordinary worker, so the next one loads the code afresh."""
        with self._control, suppress(OSError):
            self._control.send(DECLINED)

    def fork_workers(self, channel: Channel) -> list[str]:
        """Returns only in a worker, with the names of the threads that it has not inherited."""
        files, before = open_files(), self._imported.files_before
        # An import may have copied a descriptor, as a log handler that opens /dev/stderr does.
        copies = [
            {fd: os.get_inheritable(fd) for fd in files if files[fd] == before[own]}
            for own in self._own
        ]
        channel.detach()
        _redirect(copies, [os.open(os.devnull, os.O_RDWR) for _ in copies])
        processes.stop_adopting_orphans()
        threads = _thread_names()
        gc.freeze()  # A collection writes to each object that it visits, which copies the page.
        while not (descriptors := self._fork(self._receive())):
            pass
        self._control.close()
        os.setsid()
        _redirect(copies, descriptors)
        channel.attach()
        self._imported.separate()
        return sorted(threads - _thread_names())

    def exit_if_orphaned(self) -> None:
        """The supervisor may have died before the worker asked for the parent-death signal."""
        if os.getppid() != self._supervisor:
            exit_with_children()

    def _receive(self) -> list[list[int]]:
        """Waits for a request, and returns all that have arrived."""
        requests: list[list[int]] = []
        while not requests or _is_readable(self._control.fileno(), timeout_ms=0):
            try:
                message, fds, _, _ = socket.recv_fds(
                    self._control, MAX_MESSAGE_BYTES, len(Descriptors._fields)
                )
            except ConnectionResetError:
                exit_with_children()
            if message != REQUEST or len(fds) != len(Descriptors._fields):
                exit_with_children()
            requests.append(fds)
        return requests

    def _fork(self, requests: list[list[int]]) -> list[int] | None:
        """Returns a request's descriptors in its worker, and None in the template."""
        try:
            if (middle := os.fork()) == 0:
                return self._fork_from_middle(requests)
        except OSError as error:
            with suppress(OSError):
                os.write(Descriptors(*requests[0]).stderr, f"Cannot fork: {error}\n".encode())
            exit_with_children()
        _close(requests)
        with suppress(ChildProcessError):  # The application may ignore SIGCHLD.
            if os.waitpid(middle, 0)[1]:
                exit_with_children()  # The supervisor gives the open requests to a new template.
        return None

    def _fork_from_middle(self, requests: list[list[int]]) -> list[int]:
        middle_fd = processes.pidfd_open(os.getpid())
        for request in requests:
            if (pid := os.fork()) == 0:
                _close([other for other in requests if other is not request])
                _is_readable(middle_fd, timeout_ms=None)
                os.close(middle_fd)
                return request
            self._control.send(b"%d" % pid)
        os._exit(0)


def _redirect(copies: list[dict[int, bool]], sources: list[int]) -> None:
    """The numbers stay the same, so whatever the import has bound to them goes on working."""
    for index, source in enumerate(sources):
        for fd, inheritable in copies[index].items():
            os.dup2(source, fd, inheritable)
        os.close(source)


def _close(requests: list[list[int]]) -> None:
    for request in requests:
        for fd in request:
            os.close(fd)


def _is_readable(fd: int, timeout_ms: int | None) -> bool:
    poller = select.poll()
    poller.register(fd, select.POLLIN)
    return bool(poller.poll(timeout_ms))


def _thread_names() -> set[str]:
    return {thread.name for thread in threading.enumerate()}
