"""The messages on a daemon's control socket, and its asking side.

Each request and each answer is one line of JSON: the name of its type, and its fields.
"""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Union, get_args

from queued import errors
from queued.errors import InvalidValue, QueuedError
from queued.model.calling_job import EnqueueKey
from queued.protocol.steps import Child, NewChildren, Step

SOCKET = "control.sock"


class Ping(NamedTuple):
    """The answer is Alive or OtherConfig."""

    config: str | None  # None asks a daemon of any config.


class Reload(NamedTuple):
    """The answer is Reloaded or OtherConfig."""

    config: str | None


class Enqueue(NamedTuple):
    """The answer is Enqueued."""

    name: str
    payloads: list[str]
    options: dict[str, str]
    from_job: int
    once: EnqueueKey | None


class StoreSteps(NamedTuple):
    """The answer is StepsStored."""

    batch: int
    job_id: int
    steps: list[Step]


class StartChildren(NamedTuple):
    """The answer is ChildrenStarted."""

    batch: int
    job_id: int
    steps: list[Step]
    children: list[NewChildren]
    is_cleaning_up: bool


class LoadSteps(NamedTuple):
    """The answer is StepsLoaded."""

    job_id: int
    after: str  # the name of the last step of the page before


class LoadChildren(NamedTuple):
    """The answer is ChildrenLoaded."""

    job_id: int
    name: str
    skipped: int


class ReadJobs(NamedTuple):
    """The answer is JobsRead."""

    ids: list[int]


class CompareQueues(NamedTuple):
    """The answer is QueuesCompared."""

    batch: int
    lines: list[tuple[str, str | None]]  # each a handler, and the queue that an enqueue named


class Alive(NamedTuple):
    pid: int


class Reloaded(NamedTuple):
    report: dict[str, Any]


class OtherConfig(NamedTuple):
    """The request was meant for the daemon of another config."""


class Enqueued(NamedTuple):
    ids: list[int]


class StepsStored(NamedTuple):
    changes: dict[str, Any]  # the fields in which the last step now differs from the one given
    is_cancel_requested: bool


class ChildrenStarted(NamedTuple):
    are_stored: bool


class StepsLoaded(NamedTuple):
    steps: list[Step]  # Each arrives as a list of its fields.
    more: bool


class ChildrenLoaded(NamedTuple):
    children: list[Child]  # Each arrives as a list of its fields.
    more: bool
    is_cancel_requested: bool


class JobsRead(NamedTuple):
    jobs: list[dict[str, Any]]


class QueuesCompared(NamedTuple):
    is_shared: bool


class Refused(NamedTuple):
    """The answer to any request that raised an error."""

    error_class: str  # its name in queued.errors
    message: str
    field: str | None

    @classmethod
    def of(cls, error: QueuedError) -> Refused:
        """A worker cannot import the store's own subclasses, so it gets their public base."""
        public = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
        field = error.field if isinstance(error, InvalidValue) else None
        return cls(public.__name__, str(error), field)

    def error(self) -> QueuedError:
        kind: type[QueuedError] = getattr(errors, self.error_class)
        return InvalidValue(self.message, self.field) if self.field else kind(self.message)


Request = Union[
    Ping,
    Reload,
    Enqueue,
    StoreSteps,
    StartChildren,
    LoadSteps,
    LoadChildren,
    ReadJobs,
    CompareQueues,
]
Answer = Union[
    Alive,
    Reloaded,
    OtherConfig,
    Enqueued,
    StepsStored,
    ChildrenStarted,
    StepsLoaded,
    ChildrenLoaded,
    JobsRead,
    QueuesCompared,
    Refused,
]
_ANSWER_TYPES: dict[str, type[Answer]] = {kind.__name__: kind for kind in get_args(Answer)}


def encode(message: Request | Answer) -> bytes:
    return json.dumps([type(message).__name__, message]).encode() + b"\n"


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

    def ask(self, request: Request) -> Answer:
        self._socket.sendall(encode(request), socket.MSG_NOSIGNAL)
        name, fields = json.loads(self._replies.readline())
        return _ANSWER_TYPES[name](*fields)

    def close(self) -> None:
        self._replies.close()
        self._socket.close()


def exchange(path: Path, request: Request, timeout_s: float) -> Answer | None:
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
