"""Pipe ends that never block the event loop."""

from __future__ import annotations

import asyncio
import fcntl
import os
from collections.abc import Callable
from contextlib import suppress

_CAPACITY = 256 * 1024


def pipe() -> tuple[int, int]:
    reading, writing = os.pipe()
    with suppress(PermissionError):  # a user's pipes may only take so much; it only costs speed
        fcntl.fcntl(reading, fcntl.F_SETPIPE_SZ, _CAPACITY)
    return reading, writing


class Inlet:
    def __init__(self, fd: int, on_data: Callable[[bytes], None]) -> None:
        os.set_blocking(fd, False)
        self._fd: int | None = fd
        self._on_data = on_data
        self._loop = asyncio.get_running_loop()
        self._nap: asyncio.TimerHandle | None = None
        self._loop.add_reader(fd, self.read)

    def read(self) -> None:
        """Takes all that the pipe holds at this moment."""
        if self._fd is None:
            return
        try:
            data = os.read(self._fd, _CAPACITY)
        except BlockingIOError:
            return
        if data:
            self._on_data(data)
        else:
            self.close()

    def nap(self, seconds: float) -> None:
        """Lets data gather, rather than waking for each write."""
        if self._fd is not None and self._nap is None:
            self._loop.remove_reader(self._fd)
            self._nap = self._loop.call_later(seconds, self.wake)

    def wake(self) -> None:
        if self._nap and self._fd is not None:
            self._nap.cancel()
            self._nap = None
            self._loop.add_reader(self._fd, self.read)

    def close(self) -> None:
        if self._fd is not None:
            self._loop.remove_reader(self._fd)
            os.close(self._fd)
            self._fd = None


class Outlet:
    def __init__(self, fd: int) -> None:
        os.set_blocking(fd, False)
        self._fd: int | None = fd
        self._unsent = bytearray()
        self._loop = asyncio.get_running_loop()

    def write(self, data: bytes) -> None:
        """What is written in one turn of the loop goes out together."""
        if self._fd is not None:
            if not self._unsent:
                self._loop.call_soon(self._flush, False)
            self._unsent += data

    def _flush(self, waited: bool) -> None:
        if self._fd is None:
            return
        try:
            del self._unsent[: os.write(self._fd, self._unsent)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            return self.close()
        if self._unsent and not waited:
            self._loop.add_writer(self._fd, self._flush, True)
        elif waited and not self._unsent:
            self._loop.remove_writer(self._fd)

    def close(self) -> None:
        if self._fd is not None:
            self._loop.remove_writer(self._fd)
            os.close(self._fd)
            self._fd = None
            self._unsent.clear()
