"""The asking side of a daemon's control socket: one line of JSON each way."""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from queued.errors import QueuedError

SOCKET = "control.sock"


def daemons_folder(state_dir: Path) -> Path:
    """Has a folder for each daemon that uses this state_dir."""
    return state_dir / "daemons"


def sockets(state_dir: Path) -> list[Path]:
    return sorted(daemons_folder(state_dir).glob(f"*/{SOCKET}"))


@contextmanager
def address(path: Path) -> Iterator[str]:
    """A name for the socket that fits into 107 bytes, however deep its folder is."""
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


class Connection:
    """A connection that lasts for many requests. It raises OSError or ValueError if it breaks."""

    def __init__(self, path: Path, timeout_s: float | None = None) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._replies = self._socket.makefile("rb")
        try:
            self._socket.settimeout(timeout_s)
            with address(path) as name:
                self._socket.connect(name)
        except BaseException:
            self.close()
            raise

    def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        self._socket.sendall(json.dumps(request).encode() + b"\n", socket.MSG_NOSIGNAL)
        return dict(json.loads(self._replies.readline()))

    def close(self) -> None:
        self._replies.close()
        self._socket.close()


def ask(path: Path, request: dict[str, Any], timeout_s: float) -> dict[str, Any] | None:
    """The daemon's answer, or None if nobody listens."""
    try:
        with closing(Connection(path, timeout_s)) as connection:
            return connection.ask(request)
    except (FileNotFoundError, ConnectionRefusedError):
        return None
    except PermissionError:
        raise QueuedError(f"Only the daemon's user or root may use {path}.") from None
    except (OSError, ValueError):
        raise QueuedError("The daemon did not answer. See its log.") from None
