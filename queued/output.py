"""Cuts what a job prints into lines, and makes a flood cheap to drop."""

from __future__ import annotations

import time

LONGEST_LINE = 8 * 1024
LINES_A_SECOND = 1000


class Lines:
    def __init__(self) -> None:
        self._partial = b""
        self._window_ends = 0.0
        self._room = 0
        self._dropped = 0

    def feed(self, data: bytes) -> list[str]:
        whole, newline, partial = (self._partial + data).rpartition(b"\n")
        self._partial = partial[: LONGEST_LINE + 1]
        if not newline:
            return []
        lines = []
        if (now := time.monotonic()) >= self._window_ends:
            self._window_ends = now + 1
            self._room = LINES_A_SECOND
            lines += self._count_dropped()
        kept = whole.split(b"\n", self._room)[: self._room]
        self._room -= len(kept)
        self._dropped += whole.count(b"\n") + 1 - len(kept)
        return lines + [_text(line) for line in kept if line.strip()]

    def close(self) -> list[str]:
        return (self.feed(b"\n") if self._partial else []) + self._count_dropped()

    def _count_dropped(self) -> list[str]:
        dropped, self._dropped = self._dropped, 0
        return [f"[{dropped} lines dropped]"] if dropped else []


def _text(line: bytes) -> str:
    text = line[:LONGEST_LINE].decode(errors="replace").rstrip("\r")
    return f"{text} [line cut]" if len(line) > LONGEST_LINE else text
