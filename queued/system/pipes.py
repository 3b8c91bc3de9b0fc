"""Pipe ends for the event loop, which never block it."""

from __future__ import annotations

import asyncio
import fcntl
import os
import select
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import islice

_CAPACITY = 256 * 1024
_MAX_PARTS = 1024  # that one writev takes


def is_readable(fd: int) -> bool:
    poller = select.poll()
    poller.register(fd, select.POLLIN)
    return bool(poller.poll(0))


def large_pipe() -> tuple[int, int]:
    reading, writing = os.pipe()
    with suppress(PermissionError):  # A user's pipes have a quota. A small pipe is only slower.
        fcntl.fcntl(reading, fcntl.F_SETPIPE_SZ, _CAPACITY)
    return reading, writing


def open_pipe(
    make: Callable[[], tuple[int, int]], reader: ExitStack, writer: ExitStack
) -> tuple[int, int]:
    """Each end is closed when its stack unwinds."""
    reading, writing = make()
    reader.callback(os.close, reading)
    writer.callback(os.close, writing)
    return reading, writing


class PipeReader:
    def __init__(self, fd: int, on_readable: Callable[[], object]) -> None:
        os.set_blocking(fd, False)
        self._fd: int | None = fd
        self._on_readable = on_readable
        self._loop = asyncio.get_running_loop()
        self._pause: asyncio.TimerHandle | None = None
        self._loop.add_reader(fd, on_readable)

    def read(self) -> bytes:
        """Returns all that the pipe holds at this moment."""
        if self._fd is None:
            return b""
        try:
            data = os.read(self._fd, _CAPACITY)
        except BlockingIOError:
            return b""
        if not data:
            self.close()
        return data

    def pause(self, seconds: float) -> None:
        """Lets data gather, so that the loop does not wake for each write."""
        if self._fd is not None and self._pause is None:
            self._loop.remove_reader(self._fd)
            self._pause = self._loop.call_later(seconds, self._resume)

    def _resume(self) -> None:
        self._pause = None
        if self._fd is not None:
            self._loop.add_reader(self._fd, self._on_readable)

    def close(self) -> None:
        if self._fd is not None:
            self._loop.remove_reader(self._fd)
            os.close(self._fd)
            self._fd = None


class PipeWriter:
    def __init__(self, fd: int) -> None:
        os.set_blocking(fd, False)
        self._fd: int | None = fd
        self._unsent: deque[memoryview] = deque()
        self._loop = asyncio.get_running_loop()

    def write(self, parts: list[bytes]) -> None:
        if self._fd is not None:
            was_waiting = bool(self._unsent)
            self._unsent += map(memoryview, parts)
            if not was_waiting:
                self._flush(False)

    def _flush(self, was_waiting: bool) -> None:
        assert self._fd is not None
        unsent = self._unsent
        try:
            written = os.writev(self._fd, list(islice(unsent, _MAX_PARTS)))
        except BlockingIOError:
            written = 0
        except BrokenPipeError:
            return self.close()
        while unsent and written >= len(unsent[0]):
            written -= len(unsent.popleft())
        if unsent:
            unsent[0] = unsent[0][written:]
        if unsent and not was_waiting:
            self._loop.add_writer(self._fd, self._flush, True)
        elif was_waiting and not unsent:
            self._loop.remove_writer(self._fd)

    def close(self) -> None:
        if self._fd is not None:
            self._loop.remove_writer(self._fd)
            os.close(self._fd)
            self._fd = None
            self._unsent.clear()
