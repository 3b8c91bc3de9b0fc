"""Collects what native code and child processes write to a worker's stdout and stderr."""

from __future__ import annotations

import select
from collections import defaultdict
from collections.abc import Callable

from queued.model.values import storable
from queued.protocol.output import Lines, Text
from queued.system.pipes import PipeReader

_STDERR_TAIL_BYTES = 8000


class OutputCollector:
    def __init__(self, stdout_fd: int, stderr_fd: int, on_readable: Callable[[], object]) -> None:
        self._pipes = {
            "stdout": PipeReader(stdout_fd, on_readable),
            "stderr": PipeReader(stderr_fd, on_readable),
        }
        self._poller = select.poll()
        for fd in (stdout_fd, stderr_fd):
            self._poller.register(fd, select.POLLIN)
        self._lines: dict[str, Lines] = defaultdict(Lines)
        self._stderr_tail = b""

    def read(self) -> list[tuple[str, Text]]:
        """The stream and the text of each new line."""
        found = []
        for stream, pipe in self._pipes.items() if self._poller.poll(0) else ():
            if data := pipe.read():
                if stream == "stderr":
                    self.add_to_stderr_tail(data)
                found += [(stream, line) for line in self._lines[stream].feed(data)]
        return found

    def add_to_stderr_tail(self, data: bytes) -> None:
        self._stderr_tail = (self._stderr_tail + data)[-_STDERR_TAIL_BYTES:]

    @property
    def stderr_tail(self) -> str:
        """The end of what was written to stderr since the last `flush`."""
        return storable(self._stderr_tail.decode(errors="replace"), _STDERR_TAIL_BYTES).strip()

    def flush(self) -> list[tuple[str, Text]]:
        """Returns the lines that were left without an end."""
        self._stderr_tail = b""
        found = [(stream, line) for stream, lines in self._lines.items() for line in lines.close()]
        self._lines.clear()
        return found

    def close(self) -> None:
        for pipe in self._pipes.values():
            pipe.close()
