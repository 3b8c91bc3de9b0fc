"""The worker's end of the two pipes. `queued.wire` describes what crosses them."""

from __future__ import annotations

import json
import os
import signal
import threading
from typing import Any, NoReturn

from queued.system import processes


def abandon(*_: object) -> NoReturn:
    """The supervisor is gone, and another daemon may soon run these jobs again."""
    processes.send(processes.tree([os.getpid()])[1:], signal.SIGKILL)
    os._exit(1)


class Channel:
    def __init__(self, orders_fd: int, events_fd: int) -> None:
        self.orders_fd = orders_fd
        self._events_fd = events_fd
        self._unread = bytearray()
        self._lock = threading.RLock()  # handlers print from threads and from signal handlers
        self.forked = False
        os.set_inheritable(orders_fd, False)
        os.set_inheritable(events_fd, False)
        os.register_at_fork(after_in_child=self._leave)

    def _leave(self) -> None:
        self.forked = True
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def receive(self) -> list[Any] | None:
        """Reads once, and returns the orders that are whole by then. None: no more will come."""
        if not (data := os.read(self.orders_fd, 1 << 18)):
            return None
        self._unread += data
        if b"\n" not in data:
            return []
        *lines, self._unread = self._unread.split(b"\n")
        return [json.loads(line) for line in lines]

    def send(self, *event: object) -> None:
        self.write(json.dumps(event, ensure_ascii=False).encode(errors="replace") + b"\n")

    def mention(self, *event: object) -> None:
        """For news that a handler's forked child may have too, and can do without sending."""
        if not self.forked:
            self.send(*event)

    def write(self, line: bytes) -> None:
        if self.forked:  # a handler's child has returned from the handler, and is not the worker
            os._exit(0)
        with self._lock:
            try:
                while (written := os.write(self._events_fd, line)) < len(line):
                    line = line[written:]
            except OSError:
                abandon()
