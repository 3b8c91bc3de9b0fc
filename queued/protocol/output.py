"""Cuts what a job prints into lines, and makes a flood cheap to drop."""

from __future__ import annotations

from queued.rate_limiter import RateLimiter

MAX_LINE_BYTES = 8 * 1024
_LINES_PER_SECOND = 1000


class Lines:
    def __init__(self) -> None:
        self._partial = b""
        self._limiter = RateLimiter(_LINES_PER_SECOND)
        self._dropped = 0

    def feed(self, data: bytes) -> list[str]:
        whole, newline, partial = (self._partial + data).rpartition(b"\n")
        self._partial = partial[: MAX_LINE_BYTES + 1]
        count = whole.count(b"\n") + len(newline)
        granted = self._limiter.take(count)
        lines = self._count_dropped() if granted else []
        self._dropped += count - granted
        kept = whole.split(b"\n", granted)[:granted]
        return lines + [_text(line) for line in kept if line.strip()]

    def close(self) -> list[str]:
        return (self.feed(b"\n") if self._partial else []) + self._count_dropped()

    def _count_dropped(self) -> list[str]:
        dropped, self._dropped = self._dropped, 0
        return [f"[{dropped} lines dropped]"] if dropped else []


def _text(line: bytes) -> str:
    text = line[:MAX_LINE_BYTES].decode(errors="replace").rstrip("\r")
    return f"{text} [line cut]" if len(line) > MAX_LINE_BYTES else text
