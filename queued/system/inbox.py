"""How asyncio tasks tell each other things, without calling each other."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Iterator
from math import inf
from typing import Generic, TypeVar

T = TypeVar("T")


def next_multiple(now: float, interval_s: float) -> float:
    """Timers that use this with one interval fire together, so the daemon wakes less often."""
    return (now // interval_s + 1) * interval_s


async def sleep_until_multiple(interval_s: float) -> None:
    now = time.monotonic()
    await asyncio.sleep(next_multiple(now, interval_s) - now)


class Wakeup:
    """A sleep that another task can end. It costs less than an Event with a timeout."""

    def __init__(self) -> None:
        self._woken = False
        self._sleeper: asyncio.Future[None] | None = None

    def wake(self) -> None:
        self._woken = True
        if self._sleeper and not self._sleeper.done():
            self._sleeper.set_result(None)

    async def sleep(self, seconds: float = inf) -> None:
        """Returns at once if `wake` has been called since the last sleep."""
        if not self._woken and seconds > 0:
            loop = asyncio.get_running_loop()
            self._sleeper = loop.create_future()
            timer = None if seconds == inf else loop.call_later(seconds, self.wake)
            try:
                await self._sleeper
            finally:
                if timer:
                    timer.cancel()
        else:
            await asyncio.sleep(0)
        self._woken = False


class Inbox(Wakeup, Generic[T]):
    """Events for the one task that sleeps on it."""

    def __init__(self) -> None:
        super().__init__()
        self._events: deque[T] = deque()

    def put(self, event: T) -> None:
        self._events.append(event)
        self.wake()

    def put_first(self, event: T) -> None:
        self._events.appendleft(event)
        self.wake()

    def drain(self) -> Iterator[T]:
        """Also yields the events that are put while it runs."""
        while self._events:
            yield self._events.popleft()
