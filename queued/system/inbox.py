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
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = inf

    def wake(self) -> None:
        self._woken = True
        self._resume()

    def _resume(self) -> None:
        if self._sleeper and not self._sleeper.done():
            self._sleeper.set_result(None)

    def _on_timer(self) -> None:
        self._timer, self._timer_at = None, inf
        self._resume()

    async def sleep_until(self, at: float) -> None:
        """Returns at once if `wake` has been called since the last sleep.

        The timer outlasts the sleep, since a busy task sleeps until the same time again and again.
        """
        if self._woken:
            await asyncio.sleep(0)
        else:
            loop = asyncio.get_running_loop()
            if at != self._timer_at:
                if self._timer:
                    self._timer.cancel()
                self._timer = None if at == inf else loop.call_at(at, self._on_timer)
                self._timer_at = at
            self._sleeper = loop.create_future()
            await self._sleeper
        self._woken = False

    async def sleep(self, seconds: float = inf) -> None:
        await self.sleep_until(time.monotonic() + seconds)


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
