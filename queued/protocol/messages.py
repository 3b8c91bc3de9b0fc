"""The messages between the supervisor and a worker, over one pipe each way.

Orders go to the worker as pickles, which carry large payloads without escaping them. Reports come
back as lines of JSON, which the supervisor validates, because a handler can write to the pipe.

The jobs of a batch run one after another. Before each but the first, and only after it has reported
the one before, the worker checks the batch's deadline on the monotonic clock, which the processes
share. A supervisor that reads the reports after the deadline therefore knows that at most one more
job can have started, and may take back the rest without asking.
"""

from __future__ import annotations

import json
import pickle
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, Union, get_args

from queued.model.outcome import Kind, Outcome
from queued.protocol.jobs import JobList
from queued.protocol.output import Destination

_LENGTH_BYTES = 8
_PICKLE_PROTOCOL = 5  # The worker's Python may be older than the supervisor's.
_encode_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class HandlerSpec(NamedTuple):
    call: str | None
    command: Sequence[str] | None
    retry_on: tuple[str, ...]
    max_attempts: int
    middleware: tuple[str, ...] = ()
    imported_by: str | None = None  # for a task: the module to import first
    persistent: bool = False


class Load(NamedTuple):
    """The first order, and the only one of its kind."""

    handlers: dict[str, HandlerSpec]
    setup: str | None
    directory: str
    import_path: list[str]
    daemon_folder: str
    is_check: bool  # Also report the mistakes that do not keep a handler from running.


class RunBatch(NamedTuple):
    batch: int
    jobs: JobList
    is_async: bool
    deadline: float
    region: int | None  # where in the shared state it reports the jobs that return None


class Abort(NamedTuple):
    """Cancel the task of an async batch. The answer is AbortAnswered."""

    batch: int


class Loaded(NamedTuple):
    is_async: dict[str, bool]  # for each handler that loaded
    problems: dict[str, str]  # for each that did not
    resident_bytes: int
    # A JSON object with the version of each of the application's files that it imported. As text,
    # it is encoded once for all the workers of a template.
    code_versions: str
    inherited_bytes: int = 0  # the part of its size that it shares with a template
    lost_threads: Sequence[str] = ()  # those that run in its template only


class BatchStarted(NamedTuple):
    batch: int


class JobProgressed(NamedTuple):
    batch: int
    position: int
    phase: str | None
    percent: float | None


class TimeoutSet(NamedTuple):
    """The job has given itself this long from now."""

    batch: int
    position: int
    seconds: float


class LogDetails(NamedTuple):
    """What a log record may have beside its logger, its level and its message."""

    extra: dict[str, Any]
    named: dict[str, Any]  # the values given to `job.log`, which the message shows too
    traceback: str


class JobOutput(NamedTuple):
    batch: int | None  # None where no job is known to have written it
    position: int
    stream: str
    level: str
    line: str
    destination: Destination = "both"
    logger: str | None = None  # only for a log record
    details: LogDetails | None = None


class JobEnded(NamedTuple):
    batch: int
    position: int
    duration_ns: int
    outcome: Outcome


class BatchEnded(NamedTuple):
    """No more of its jobs will start."""

    batch: int
    resident_bytes: int
    is_spent: bool = False  # Its persistent program has ended, so the worker has to be replaced.


class AbortAnswered(NamedTuple):
    """If the job has not stopped, a second answer follows when it does."""

    batch: int
    stopped: bool


Order = Union[Load, RunBatch, Abort]
Report = Union[
    Loaded, BatchStarted, JobProgressed, TimeoutSet, JobOutput, JobEnded, BatchEnded, AbortAnswered
]
_ORDER_TYPES = {order.__name__: order for order in get_args(Order)}


def encode_order(order: Order) -> list[bytes]:
    """The parts to write, one after the other."""
    # Pickle writes to a file in small frames. One buffer for a large batch would be copied as it
    # grew, and its memory would come fresh from the kernel each time.
    frames: list[bytes] = []
    # Pickle would look the class up by its module and name, on both sides.
    fields = type(order).__name__, *order
    pickle.dump(fields, SimpleNamespace(write=frames.append), _PICKLE_PROTOCOL)
    return [sum(map(len, frames)).to_bytes(_LENGTH_BYTES, "little"), *frames]


def take_orders(unread: bytearray) -> list[Order]:
    """Removes the orders that have arrived whole from the start of the buffer."""
    orders = []
    while len(unread) >= (end := _LENGTH_BYTES + int.from_bytes(unread[:_LENGTH_BYTES], "little")):
        name, *fields = pickle.loads(memoryview(unread)[_LENGTH_BYTES:end])
        orders.append(_ORDER_TYPES[name](*fields))
        del unread[:end]
    return orders


def encode_report(report: Report) -> bytes:
    """One line. Setting up the JSON encoder costs more than a quick job does, except for a string,
    so the two reports that most jobs send are formatted directly."""
    if type(report) is JobEnded and report.outcome[:2] == (Kind.COMPLETED, None):
        batch, position, duration_ns, outcome = report
        result = _text_or_null(outcome.result)
        line = f'["JobEnded",[{batch},{position},{duration_ns},["completed",null,{result}]]]'
    elif type(report) is JobOutput and report.batch and not report.details:
        source = f'{report.batch},{report.position},"{report.stream}","{report.level}"'
        text, logger = _encode_json(report.line), _text_or_null(report.logger)
        line = f'["JobOutput",[{source},{text},"{report.destination}",{logger}]]'
    else:
        line = _encode_json([type(report).__name__, report])
    return line.encode(errors="replace") + b"\n"


def _text_or_null(text: str | None) -> str:
    return "null" if text is None else _encode_json(text)
