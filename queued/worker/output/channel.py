"""The worker's end of the two pipes. `queued.protocol.messages` describes what crosses them."""

from __future__ import annotations

import os
import signal
import threading
from typing import NoReturn

from queued.protocol.messages import Order, Report, encode_report, take_orders
from queued.system import processes

_READ_BYTES = 96 * 1024  # From 128 KiB on, malloc maps new memory for each read.


def exit_with_children(*_: object) -> NoReturn:
    """The supervisor is gone, and another daemon may soon run these jobs again."""
    processes.kill_descendants()
    os._exit(1)


class Channel:
    def __init__(self, orders_fd: int, reports_fd: int) -> None:
        self.orders_fd = orders_fd
        self._reports_fd = reports_fd
        self._unread = bytearray()
        self._lock = threading.RLock()  # Handlers print from threads and from signal handlers.
        self.forked = False  # True in a child that a handler has forked.
        os.set_inheritable(orders_fd, False)
        os.set_inheritable(reports_fd, False)
        os.register_at_fork(after_in_child=self._on_fork)

    def _on_fork(self) -> None:
        self.forked = True
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def detach(self) -> None:
        """A template stops speaking for a worker, and each of its forks then calls `attach`."""
        with self._lock:
            self.forked = True

    def attach(self) -> None:
        self._lock = threading.RLock()
        self.forked = False

    def receive(self) -> list[Order] | None:
        """Reads once, and returns the orders that are whole by then, or None at the end."""
        if not (data := os.read(self.orders_fd, _READ_BYTES)):
            return None
        self._unread += data
        return take_orders(self._unread)

    def wait_for_orders(self) -> list[Order] | None:
        """Reads until an order is whole, or returns None at the end."""
        while (orders := self.receive()) == []:
            pass
        return orders

    def send(self, *reports: Report) -> None:
        """Does nothing in a forked child, which does not speak for the worker."""
        if self.forked:
            return
        line = b"".join(map(encode_report, reports))
        with self._lock:
            try:
                while (written := os.write(self._reports_fd, line)) < len(line):
                    line = line[written:]
            except OSError:
                exit_with_children()
