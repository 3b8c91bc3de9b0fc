"""The handlers that cannot be run at the moment, and when each is tried again."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping

from queued.logs import log

_FIRST_RETRY_S = 1
_MAX_RETRY_S = 30


class BrokenHandlers:
    def __init__(self) -> None:
        self.problems: dict[str, str] = {}
        self._retry_at = 0.0
        self._retry_s = _FIRST_RETRY_S

    def backing_off(self) -> set[str]:
        """No new worker should be started for these yet."""
        return set(self.problems) if self.problems and time.monotonic() < self._retry_at else set()

    def add(self, problems: Mapping[str, str]) -> None:
        if self.backing_off().issuperset(problems):
            return
        if (now := time.monotonic()) > self._retry_at + _MAX_RETRY_S:
            self._retry_s = _FIRST_RETRY_S  # This is a new breakage.
        for name, problem in problems.items():
            log.error("handler.broken", handler=name, error=problem, retry_in_s=self._retry_s)
        self.problems.update(problems)
        self._retry_at = now + self._retry_s
        self._retry_s = min(self._retry_s * 2, _MAX_RETRY_S)

    def discard(self, names: Iterable[str]) -> None:
        for name in names:
            self.problems.pop(name, None)
