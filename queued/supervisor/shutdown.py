"""The steps of a clean stop, each with a bound on how long it may take."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable

from queued.outcome import Kind, Outcome
from queued.supervisor.floor import Floor
from queued.supervisor.recorder import Recorder

_GRACE_OVER = Outcome(Kind.STOPPED, error="The daemon stopped, and shutdown_grace had run out")
_KILLING_S = 15
_LAST_WRITES_S = 5
BEYOND_GRACE_S = _KILLING_S + _LAST_WRITES_S + 5


class Shutdown:
    def __init__(self, grace_s: float) -> None:
        self._grace_ends = time.monotonic() + grace_s

    def hurry(self) -> None:
        self._grace_ends = 0

    async def finish_jobs(self, floor: Floor) -> None:
        await self._within_grace(lambda: not floor.batches())
        for batch in floor.batches():
            if batch.worker:
                batch.worker.stop(batch, _GRACE_OVER)
        await _within(_KILLING_S, lambda: not floor.batches())

    async def finish_writing(self, recorder: Recorder, nothing_more: Callable[[], bool]) -> None:
        # Outcomes are worth the rest of the grace, since without them their jobs would run again.
        await self._within_grace(lambda: not recorder.has_outcomes)
        await _within(_LAST_WRITES_S, nothing_more)

    async def _within_grace(self, done: Callable[[], bool]) -> None:
        await _within(float("inf"), lambda: done() or time.monotonic() >= self._grace_ends)


async def _within(seconds: float, done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + seconds
    while not done() and time.monotonic() < deadline:
        await asyncio.sleep(0.01)
