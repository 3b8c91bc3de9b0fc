"""Bounds on what one caller may ask for."""

from __future__ import annotations

import time

from fastapi import HTTPException, Request

from queued.model.units import format_size

_BURST_S = 5


class PollLimit:
    """A token bucket: each token may read `rate` times a second, with a five-second burst."""

    def __init__(self, rate: int) -> None:
        self._rate = rate
        self._spent_until: dict[int, float] = {}

    def spend(self, token_id: int) -> None:
        now = time.monotonic()
        until = max(self._spent_until.get(token_id, now), now) + 1 / self._rate
        if until > now + _BURST_S:
            raise HTTPException(
                429,
                f"This token may read {self._rate} times a second. Follow a job at "
                "/api/jobs/ID/events instead of polling it.",
                {"Retry-After": "1"},
            )
        self._spent_until[token_id] = until


async def read_body(request: Request, max_bytes: int) -> bytes:
    too_large = HTTPException(413, f"The request's body may be {format_size(max_bytes)} at most.")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_bytes:
            raise too_large
    return bytes(body)
