"""Stores jobs' output in batches: twice a second, and before each job's outcome."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Container, Iterable
from math import inf

from msgspec import Struct

from queued.errors import DatabaseUnavailable, QueuedError
from queued.logs import log
from queued.protocol.jobs import JobList
from queued.protocol.messages import JobOutput
from queued.store.driver.connection import LockBusy
from queued.store.queue import output
from queued.supervisor.claimed import Claim
from queued.supervisor.cluster.connection import SupervisorConnection
from queued.supervisor.kept_output import KeptOutput
from queued.system.inbox import Wakeup

_INTERVAL_S = 0.5
_LOCKED_RETRY_S = 2
_MAX_BYTES_PER_WRITE = 1024 * 1024
_MAX_UNSTORED_BYTES = 64 * 1024 * 1024
_Key = tuple[int, int]  # a job's id, and the token of its claim


class _Attempt(Struct, gc=False):
    number: int
    batch: int | None
    kept: KeptOutput


class OutputWriter:
    def __init__(self, connection: SupervisorConnection) -> None:
        self._connection = connection
        self._wakeup = Wakeup()
        self._lock = asyncio.Lock()
        self._attempts: dict[_Key, _Attempt] = {}
        self._unstored_bytes = 0
        self._dropped_bytes = 0
        self._locked_until = 0.0

    def add(self, claim: Claim, jobs: JobList, lines: list[JobOutput]) -> None:
        """Keeps what these jobs have written, as far as their handlers allow."""
        if not self._attempts:
            self._wakeup.wake()
        texts: dict[int, list[str]] = {}  # by position
        for written in lines:
            if written.destination != "log":
                texts.setdefault(written.position, []).append(_as_text(written))
        for position, parts in texts.items():
            if limit := claim.routes[jobs.names[position]].handler.keep_output:
                key = (jobs.ids[position], claim.token)
                if not (attempt := self._attempts.get(key)):
                    attempt = _Attempt(jobs.attempt(position), lines[0].batch, KeptOutput(limit))
                    self._attempts[key] = attempt
                self._keep(attempt.kept, "\n".join(parts))

    def _keep(self, kept: KeptOutput, text: str) -> None:
        data = text.replace("\0", "\\x00").encode() + b"\n"
        if self._unstored_bytes > _MAX_UNSTORED_BYTES:
            self._dropped_bytes += len(data)
            return kept.skip(len(data))
        before = kept.unstored_bytes
        kept.add(data)
        self._unstored_bytes += kept.unstored_bytes - before

    @property
    def is_behind(self) -> bool:
        return self._unstored_bytes > _MAX_UNSTORED_BYTES // 4

    def unstored_among(self, attempts: Iterable[_Key]) -> list[_Key]:
        """Those of these attempts that have output to store."""
        known = self._attempts
        candidates = filter(known.__contains__, attempts) if self._unstored_bytes else ()
        return [key for key in candidates if known[key].kept.unstored_bytes]

    async def run(self, running_batches: Container[int | None]) -> None:
        while True:
            if not self._attempts:
                await self._wakeup.sleep(inf)
            await asyncio.sleep(_INTERVAL_S)
            try:
                await self._connection.available()
                await self.store(self.unstored_among(self._attempts))
            except QueuedError as error:
                await self._connection.back_off(error, "storing output")
            self._attempts = {
                key: attempt
                for key, attempt in self._attempts.items()
                if attempt.kept.unstored_bytes or attempt.batch in running_batches
            }
            if self._dropped_bytes:
                log.warning("output.dropped", bytes=self._dropped_bytes)
                self._dropped_bytes = 0

    async def store(self, keys: list[_Key]) -> None:
        """It raises only if the database is away, so that no other fault holds up an outcome."""
        left = keys[::-1]
        while left and time.monotonic() >= self._locked_until:
            async with self._lock:
                attempts, size = {}, 0
                while left and size < _MAX_BYTES_PER_WRITE:
                    attempt = self._attempts.get(key := left.pop())
                    if attempt and attempt.kept.unstored_bytes:
                        attempts[key] = attempt
                        size += attempt.kept.unstored_bytes
                if attempts:
                    await self._write(attempts)

    async def _write(self, attempts: dict[_Key, _Attempt]) -> None:
        taken = [(key, a, chunk) for key, a in attempts.items() for chunk in a.kept.take()]
        chunks = [
            output.NewChunk(job_id, token, chunk.start, attempt.number, chunk.data.decode())
            for (job_id, token), attempt, chunk in taken
        ]
        gaps = [output.Gap(*key, *a.kept.gap) for key, a in attempts.items() if a.kept.gap]
        try:
            await self._connection.perform(output.store(chunks, gaps))
        except LockBusy:
            self._locked_until = time.monotonic() + _LOCKED_RETRY_S
            return
        except DatabaseUnavailable:
            raise
        except QueuedError as error:
            size = sum(chunk.size for _, _, chunk in taken)
            log.warning("output.dropped", bytes=size, error=str(error))
        self._unstored_bytes -= sum(attempt.kept.release(chunk) for _, attempt, chunk in taken)


def _as_text(written: JobOutput) -> str:
    if written.logger is None:
        return written.line
    line = f"{written.level.upper()} {written.logger}: {written.line}"
    if not (details := written.details):
        return line
    line += "".join(f" {name}={value!r}" for name, value in details.extra.items())
    return f"{line}\n{details.traceback}" if details.traceback else line
