"""Logs what a worker's jobs print."""

from __future__ import annotations

import select
from functools import partial

from queued.logs import log
from queued.output import Lines
from queued.supervisor.batch import Batch, Claimed, log_fields
from queued.supervisor.pipes import Inlet
from queued.values import storable

_LAST_WORDS_BYTES = 8000


class Transcript:
    """Python's own output arrives labelled with its job. What native code and child processes
    write to the descriptors does not, and is put down to a job only if no other can be meant."""

    def __init__(
        self,
        batches: dict[int, Batch],
        stdout_fd: int,
        stderr_fd: int,
        *,
        enabled: bool,
    ) -> None:
        self._batches = batches
        self._enabled = enabled
        self._lines: dict[str, Lines] = {}
        self._last_words = b""
        self._inlets = [
            Inlet(stdout_fd, partial(self._on_data, "stdout")),
            Inlet(stderr_fd, partial(self._on_data, "stderr")),
        ]
        self._poller = select.poll()
        self._poller.register(stdout_fd, select.POLLIN)
        self._poller.register(stderr_fd, select.POLLIN)

    def catch_up(self) -> None:
        """Called before a job's end is taken in, so that its output still finds it."""
        if self._poller.poll(0):
            for inlet in self._inlets:
                inlet.read()

    def _on_data(self, stream: str, data: bytes) -> None:
        if stream == "stderr":
            self._remember(data)
        if self._enabled:
            self._log_unlabelled(stream, self._lines.setdefault(stream, Lines()).feed(data))

    def _remember(self, data: bytes) -> None:
        self._last_words = (self._last_words + data)[-_LAST_WORDS_BYTES:]

    def _log_unlabelled(self, stream: str, lines: list[str]) -> None:
        authors = [
            job
            for batch in self._batches.values()
            for job in batch.jobs[batch.position :] or batch.jobs[-1:]
        ]
        for text in lines:
            self._log(authors[0] if len(authors) == 1 else None, stream, "info", text)

    def close_lines(self) -> None:
        self._last_words = b""
        while self._lines:
            stream, lines = self._lines.popitem()
            self._log_unlabelled(stream, lines.close())

    def batch_of(self, job_id: int | None) -> Batch | None:
        for batch in self._batches.values():
            if (job := batch.running) and job.id == job_id:
                return batch
        return None

    def log(self, job_id: int | None, stream: str, level: str, text: str) -> None:
        if job_id is None and stream == "stderr":  # such as the worker's own traceback
            self._remember(text.encode() + b"\n")
        if self._enabled:
            if batch := self.batch_of(job_id):
                batch.slots.announce(batch)
            self._log(batch.running if batch else None, stream, level, text)

    def _log(self, job: Claimed | None, stream: str, level: str, text: str) -> None:
        fields = log_fields(job) if job else {}
        getattr(log, level)("job.output", **fields, stream=stream, line=text)

    def close(self) -> str:
        """Returns the end of what the worker wrote to stderr during its last batch."""
        self.catch_up()
        last_words = storable(self._last_words.decode(errors="replace"), _LAST_WORDS_BYTES)
        self.close_lines()
        for inlet in self._inlets:
            inlet.close()
        return last_words.strip()
