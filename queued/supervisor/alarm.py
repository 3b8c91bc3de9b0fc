"""A sleep that can be cut short."""

from __future__ import annotations

import asyncio
from math import inf


class Alarm:
    """Cheaper than an Event with a timeout, which matters on the way from a wake-up to a start."""

    def __init__(self) -> None:
        self._rung = False
        self._sleeper: asyncio.Future[None] | None = None

    def ring(self) -> None:
        self._rung = True
        if self._sleeper and not self._sleeper.done():
            self._sleeper.set_result(None)

    async def sleep(self, seconds: float = inf) -> None:
        """Returns at once if it has rung since the last sleep."""
        if not self._rung and seconds > 0:
            loop = asyncio.get_running_loop()
            self._sleeper = loop.create_future()
            timer = None if seconds == inf else loop.call_later(seconds, self.ring)
            try:
                await self._sleeper
            finally:
                if timer:
                    timer.cancel()
        else:
            await asyncio.sleep(0)
        self._rung = False
