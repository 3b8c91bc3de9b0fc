"""Sends what handlers print and log to the supervisor, labelled with the job that wrote it."""

from __future__ import annotations

import io
import logging
import os
import sys
from typing import Any

from queued.protocol.messages import JobOutput
from queued.protocol.output import Lines
from queued.worker.channel import Channel
from queued.worker.execution import Execution, current_execution


class Capture:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        # The threads that a sync job starts do not see its context variables.
        self.sync_execution: Execution | None = None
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

    def write(self, data: bytes, stream: str, level: str = "info") -> None:
        if self._channel.forked:
            os.write(1, data)
            return
        execution = current_execution.get() or self.sync_execution
        streams = self.partial_lines.setdefault(execution, {})
        if (stream, level) not in streams:
            streams[stream, level] = Lines()
        self._send(execution, stream, level, streams[stream, level].feed(data))

    def flush(self, execution: Execution | None) -> None:
        """Sends the lines that a job has left without an end."""
        for (stream, level), lines in self.partial_lines.pop(execution, {}).items():
            self._send(execution, stream, level, lines.close())

    def _send(self, execution: Execution | None, stream: str, level: str, lines: list[str]) -> None:
        batch, position = (execution.batch, execution.position) if execution else (None, 0)
        for line in lines:
            self._channel.send(JobOutput(batch, position, stream, level, line))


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
            text = self.format(record)
        except Exception:
            self.handleError(record)
            return
        level = ("debug", "info", "warning", "error")[min(max(record.levelno // 10, 1), 4) - 1]
        self._capture.write(text.encode(errors="backslashreplace") + b"\n", "log", level)
