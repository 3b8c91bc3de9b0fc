"""Where lines go: standard output, or the journal."""

from __future__ import annotations

import os
import select
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from typing import Protocol

from logging_journald import JournaldTransport

from queued.logs.lines import Event, as_json, as_text

_STDOUT = 1
_PRIORITIES = {"debug": 7, "info": 6, "warning": 4, "error": 3, "critical": 2}
# The names have a prefix because systemd itself uses JOB_ID.
_JOURNAL_FIELDS = {"QUEUED_EVENT": "event", "QUEUED_JOB_ID": "job_id", "QUEUED_HANDLER": "handler"}


class Destination(Protocol):
    def render(self, event: Event) -> bytes:
        """Runs in the thread that logs, so it must be quick."""

    def send(self, records: Sequence[bytes]) -> None:
        """Called by the writer's thread, so it may block."""


@dataclass(frozen=True)
class Stdout:
    as_line: Callable[[Event], bytes]

    def render(self, event: Event) -> bytes:
        return self.as_line(event) + b"\n"

    def send(self, records: Sequence[bytes]) -> None:
        # A thread that blocked in `sys.stdout` would hold its lock and keep the process from
        # exiting, so this writes to the descriptor.
        rest = memoryview(b"".join(records))
        while rest:
            try:
                rest = rest[os.write(_STDOUT, rest) :]
            except BlockingIOError:
                select.select([], [_STDOUT], [])


class Journal:
    def __init__(self) -> None:
        # An unconnected socket keeps working after journald restarts.
        self._transport = JournaldTransport(connected=False)

    def render(self, event: Event) -> bytes:
        record = BytesIO()
        pack = partial(self._transport.pack, record)
        pack("MESSAGE", as_json(event))
        pack("PRIORITY", _PRIORITIES[event["level"]])
        pack("SYSLOG_IDENTIFIER", "queued")
        for field, key in _JOURNAL_FIELDS.items():
            if isinstance(value := event.get(key), str | int):
                pack(field, str(value)[:256].encode(errors="backslashreplace"))
        return record.getvalue()

    def send(self, records: Sequence[bytes]) -> None:
        for record in records:
            self._transport.socket.sendto(record, str(self._transport.socket_path))


def with_priority(event: Event) -> bytes:
    """Returns a line with a syslog priority prefix, which journald reads and removes."""
    return b"<%d>%b" % (_PRIORITIES[event["level"]], as_json(event))


def choose_destination(*, for_people: bool) -> Destination:
    if for_people:
        colour = os.isatty(_STDOUT) and not os.environ.get("NO_COLOR")
        return Stdout(partial(as_text, colour=colour))
    if stdout_is_the_journal() and os.access(JournaldTransport.SOCKET_PATH, os.W_OK):
        return Journal()
    return Stdout(as_json)


def stdout_is_the_journal() -> bool:
    """Compares $JOURNAL_STREAM with stdout, because the variable survives a redirection."""
    try:
        stdout = os.fstat(_STDOUT)
    except OSError:
        return False
    return os.environ.get("JOURNAL_STREAM") == f"{stdout.st_dev}:{stdout.st_ino}"
