"""Limits how many log lines are written each second.

Workers load this module, so it uses only the standard library and runs on Python 3.9.
"""

from __future__ import annotations

import time

WINDOW_SECONDS = 1.0


class RateLimiter:
    """Grants at most `per_second` in each window of one second. It is not thread-safe.

    A window starts with the first request after the previous window has ended. With
    `quiet_after_flood`, a window grants nothing if it directly follows one in which more than
    `per_second` were requested, so a lasting flood stays silent until it ends.
    """

    __slots__ = ("_per_second", "_quiet_after_flood", "_requested", "_window_ends", "remaining")

    def __init__(self, per_second: int, quiet_after_flood: bool = False) -> None:
        self._per_second = per_second
        self._quiet_after_flood = quiet_after_flood
        self._window_ends = float("-inf")
        self._requested = 0
        #: What is left in the window of the latest request.
        self.remaining = per_second

    def take(self, wanted: int, now: float | None = None) -> int:
        """Returns how many of `wanted` are granted. `now` defaults to the monotonic clock."""
        if now is None:
            now = time.monotonic()
        if now >= self._window_ends:
            follows_flood = (
                self._requested > self._per_second and now < self._window_ends + WINDOW_SECONDS
            )
            self.remaining = 0 if self._quiet_after_flood and follows_flood else self._per_second
            self._window_ends = now + WINDOW_SECONDS
            self._requested = 0
        self._requested += wanted
        granted = min(wanted, self.remaining)
        self.remaining -= granted
        return granted
