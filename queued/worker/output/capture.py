"""Sends what handlers print and log to the supervisor, labelled with the job that wrote it."""

from __future__ import annotations

import io
import logging
import os
import sys
from typing import Any

from queued.protocol.messages import JobOutput
from queued.protocol.output import Destination, Lines, Text
from queued.worker.context import log_records
from queued.worker.context.execution import Execution
from queued.worker.context.running_job import RunningJob
from queued.worker.output.channel import Channel


class Capture:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self.running_job = RunningJob()
        self.partial_lines: dict[Execution | None, dict[tuple[str, str], Lines]] = {}

    def redirect_streams(self) -> None:
        for fd, name in ((1, "stdout"), (2, "stderr")):
            stream = _Stream(self, fd, name)
            text = io.TextIOWrapper(stream, "utf-8", "backslashreplace", write_through=True)
            setattr(sys, name, text)

    def redirect_logging(self) -> None:
        """Called after the imports, so that an application's own set-up of logging stands."""
        handler = _LogHandler(self)
        logging.basicConfig(handlers=[handler], level=logging.INFO, format="%(message)s")
        own = logging.getLogger("queued.job")
        own.handlers, own.propagate, own.disabled = [handler], False, False
        own.setLevel(logging.DEBUG)

    def write(self, data: bytes, stream: str, *, of_job: bool = True) -> None:
        if self._channel.forked:
            os.write(1, data)
            return
        execution = self.running_job.find() if of_job else None
        self._send(execution, stream, "info", self._lines(execution, stream, "info").feed(data))

    def write_record(self, record: logging.LogRecord) -> None:
        level, message, logger, details = log_records.describe(record)
        if self._channel.forked:
            traceback = details.traceback if details else ""
            os.write(1, f"{message}\n{traceback}".rstrip().encode() + b"\n")
            return
        execution = self.running_job.find()
        granted, notice = self._lines(execution, "log", level).admit(1)
        self._send(execution, "log", level, notice)
        batch, position = _place(execution)
        to: Destination = "both" if granted else "store"
        self._channel.send(JobOutput(batch, position, "log", level, message, to, logger, details))

    def _lines(self, execution: Execution | None, stream: str, level: str) -> Lines:
        streams = self.partial_lines.setdefault(execution, {})
        return streams.get((stream, level)) or streams.setdefault((stream, level), Lines())

    def flush(self, execution: Execution | None) -> None:
        """Sends the lines that a job has left without an end."""
        for (stream, level), lines in self.partial_lines.pop(execution, {}).items():
            self._send(execution, stream, level, lines.close())

    def _send(
        self, execution: Execution | None, stream: str, level: str, texts: list[Text]
    ) -> None:
        for text in texts:
            self._channel.send(JobOutput(*_place(execution), stream, level, *text))


def _place(execution: Execution | None) -> tuple[int | None, int]:
    return (execution.batch, execution.position) if execution else (None, 0)


class _Stream(io.RawIOBase):
    def __init__(self, capture: Capture, fd: int, name: str) -> None:
        self._capture = capture
        self._fd = fd
        self._stream = name
        self.name = f"<{name}>"

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._fd

    def close(self) -> None:
        """The next job needs it."""

    def write(self, data: Any) -> int:
        self._capture.write(bytes(data), self._stream)
        return len(data)


class _LogHandler(logging.Handler):
    def __init__(self, capture: Capture) -> None:
        super().__init__()
        self._capture = capture

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._capture.write_record(record)
        except Exception:
            self.handleError(record)
