"""Gives each async job a working directory of its own, although a process has only one."""

from __future__ import annotations

import os
from contextlib import suppress


def current_directory() -> bytes:
    """Unlike `os.getcwd`, it works in a deleted folder."""
    try:
        return os.getcwdb()
    except OSError:
        return os.readlink(b"/proc/self/cwd")


class Directories:
    """The process stays in a batch's directory until another batch runs.

    A job that runs alone therefore shares its directory with its threads.
    """

    def __init__(self) -> None:
        self._home = current_directory()
        self._batch = 0
        self._saved: dict[int, int] = {}  # a descriptor for each waiting batch that has moved

    def switch_to(self, batch: int) -> None:
        if batch == self._batch or not batch:
            return
        with suppress(OSError):
            if current_directory() != self._home:
                self._saved[self._batch] = os.open(".", os.O_PATH)
                os.chdir(self._home)
        self._batch = batch
        if (fd := self._saved.pop(batch, None)) is not None:
            with suppress(OSError):  # A handler may have closed it.
                os.fchdir(fd)
                os.close(fd)

    def reset(self) -> None:
        """The running batch's job has ended."""
        try:  # noqa: SIM105 (`suppress` would cost more than the call)
            os.chdir(self._home)
        except OSError:
            pass
