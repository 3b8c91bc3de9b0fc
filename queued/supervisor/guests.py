"""Loads the handlers of other queues, once an enqueue has sent one of their jobs to this daemon.

With `--queue`, a daemon loads only its own at first, since its host may be unable to run others.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping

from queued.config.settings import Handler
from queued.errors import QueuedError
from queued.logs import log

_RETRY_S = 30


class GuestHandlers:
    def __init__(self, load: Callable[[dict[str, Handler]], Awaitable[None]]) -> None:
        self._load = load
        self._unloaded: Mapping[str, Handler] = {}
        self._wanted: asyncio.Queue[str] = asyncio.Queue()
        self._asked_at: dict[str, float] = {}
        self._loads = 0
        self._loads_seen = 0

    def configure(self, unloaded: Mapping[str, Handler]) -> None:
        self._unloaded = unloaded
        self._asked_at.clear()

    def want(self, names: Iterable[str]) -> None:
        for name in self._unloaded.keys() & names:
            if (now := time.monotonic()) >= self._asked_at.get(name, -_RETRY_S) + _RETRY_S:
                self._asked_at[name] = now
                self._wanted.put_nowait(name)

    async def wait(self) -> bool:
        """Waits for the wanted handlers. Returns whether any were loaded since the last call."""
        await self._wanted.join()
        seen, self._loads_seen = self._loads_seen, self._loads
        return seen != self._loads

    async def run(self) -> None:
        while True:
            if handler := self._unloaded.get(await self._wanted.get()):
                await self._load_with_its_like(handler)
            self._wanted.task_done()

    async def _load_with_its_like(self, handler: Handler) -> None:
        """Each load replaces the workers, so it brings all handlers that run the same code."""
        code = (handler.call, handler.command)
        try:
            await self._load(
                {n: h for n, h in self._unloaded.items() if (h.call, h.command) == code}
            )
        except QueuedError as error:
            log.error("handler.broken", handler=handler.name, error=str(error), retry_in_s=_RETRY_S)
        else:
            self._loads += 1
