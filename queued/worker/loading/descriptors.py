"""Finds out what this process has open."""

from __future__ import annotations

import os
import socket
from contextlib import suppress


def open_files() -> dict[int, str]:
    """What each descriptor refers to: a path, or a name such as `pipe:[123]`."""
    found = {}
    for name in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):  # One of them was the listing's own.
            found[int(name)] = os.readlink(f"/proc/self/fd/{name}")
    return found


def describe_socket(fd: int) -> str:
    with socket.socket(fileno=os.dup(fd)) as copy:
        with suppress(OSError):
            if peer := _address(copy.getpeername()):
                return f"a connection to {peer}"
        with suppress(OSError):
            if own := _address(copy.getsockname()):
                return f"a socket bound to {own}"
        if copy.family == socket.AF_UNIX:
            return "an unnamed Unix socket, such as an event loop has"
        return "a socket that is not connected"


def _address(address: object) -> str:
    if isinstance(address, tuple):
        return f"{address[0]} port {address[1]}" if address[1] else ""
    return repr(address) if address else ""
