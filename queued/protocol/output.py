"""Cuts what a job prints into lines for the log. A flood passes in blocks, which cost far less."""

from __future__ import annotations

from typing import Literal, NamedTuple

from queued.system.rate_limiter import RateLimiter

MAX_LINE_BYTES = 8 * 1024
_LINES_PER_SECOND = 1000

#: Whether text is for the daemon's log, for the job's stored output, or for both.
Destination = Literal["both", "log", "store"]


class Text(NamedTuple):
    text: str  # One line, unless it is only for the store. The last newline is left out.
    destination: Destination


class Lines:
    def __init__(self) -> None:
        self._partial = b""
        self._limiter = RateLimiter(_LINES_PER_SECOND)
        self._dropped = 0

    def feed(self, data: bytes) -> list[Text]:
        whole, newline, partial = (self._partial + data).rpartition(b"\n")
        self._partial = partial[: MAX_LINE_BYTES + 1]
        if not newline:
            return []
        granted, texts = self.admit(whole.count(b"\n") + 1)
        parts = whole.split(b"\n", granted)
        texts += [Text(_text(p), "both" if p.strip() else "store") for p in parts[:granted]]
        return texts + [Text(rest.decode(errors="replace"), "store") for rest in parts[granted:]]

    def admit(self, count: int) -> tuple[int, list[Text]]:
        """How many of these lines the log takes, and any notice that must come before them."""
        granted = self._limiter.take(count)
        notice = self._count_dropped() if granted else []
        self._dropped += count - granted
        return granted, notice

    def close(self) -> list[Text]:
        return (self.feed(b"\n") if self._partial else []) + self._count_dropped()

    def _count_dropped(self) -> list[Text]:
        dropped, self._dropped = self._dropped, 0
        return [Text(f"[{dropped} lines dropped]", "log")] if dropped else []


def _text(line: bytes) -> str:
    text = line[:MAX_LINE_BYTES].decode(errors="replace").rstrip("\r")
    return f"{text} [line cut]" if len(line) > MAX_LINE_BYTES else text
