"""Sends what handlers print and log to the supervisor, with the id of the job that said it."""

from __future__ import annotations

import io
import logging
import os
import sys
from contextvars import ContextVar
from typing import Any

from queued import wire
from queued.output import Lines
from queued.worker.channel import Channel


class Capture:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self.async_job: ContextVar[int | None] = ContextVar("queued_job")
        self.sync_job: int | None = None  # no context variable, which its threads would not see
        self.unfinished: dict[int | None, dict[tuple[str, str], Lines]] = {}

    def take_streams(self) -> None:
        for fd, name in ((1, "stdout"), (2, "stderr")):
            stream = _Stream(self, fd, name)
            text = io.TextIOWrapper(stream, "utf-8", "backslashreplace", write_through=True)
            setattr(sys, name, text)

    def take_logging(self) -> None:
        """Called after the imports, so that an application's own set-up of logging stands."""
        handler = _LogHandler(self)
        logging.basicConfig(handlers=[handler], level=logging.INFO, format="%(message)s")
        own = logging.getLogger("queued.job")
        own.handlers, own.propagate, own.disabled = [handler], False, False
        own.setLevel(logging.DEBUG)

    def say(self, data: bytes, stream: str, level: str = "info") -> None:
        if self._channel.forked:
            os.write(1, data)
            return
        job = self.async_job.get(self.sync_job)
        streams = self.unfinished.setdefault(job, {})
        if (stream, level) not in streams:
            streams[stream, level] = Lines()
        for text in streams[stream, level].feed(data):
            self._channel.send(wire.OUTPUT, job, stream, level, text)

    def finish(self, job: int | None) -> None:
        for (stream, level), lines in self.unfinished.pop(job, {}).items():
            for text in lines.close():
                self._channel.send(wire.OUTPUT, job, stream, level, text)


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
        self._capture.say(bytes(data), self._stream)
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
        self._capture.say(text.encode(errors="backslashreplace") + b"\n", "log", level)
