"""Decides which parts of one attempt's output are kept: its start and its end. It has no I/O."""

from __future__ import annotations

from collections import deque

from msgspec import Struct

_MAX_CHUNK_BYTES = 8 * 1024
_MIN_CHUNKS = 16  # The end is given up a chunk at a time, so a chunk is a small part of the limit.


class Chunk(Struct, gc=False):
    start: int
    size: int
    data: bytes  # It is empty once the chunk is stored.


class KeptOutput:
    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._chunk_bytes = min(limit_bytes // _MIN_CHUNKS, _MAX_CHUNK_BYTES)
        self._written_bytes = self._kept_bytes = 0
        self._head_bytes = 0
        self._tail: deque[Chunk] = deque()
        self._unstored: dict[int, Chunk] = {}  # by start
        self._growing: Chunk | None = None  # the last chunk, until a write takes it
        self.unstored_bytes = 0
        self.gap: tuple[int, int] | None = None  # the range of bytes that has been given up

    def add(self, data: bytes) -> None:
        for piece in _split(data, self._chunk_bytes):
            size, last = len(piece), self._growing
            is_head = self._head_bytes == self._written_bytes <= self._limit_bytes // 2 - size
            if last and last.size + size <= self._chunk_bytes and (is_head or self._tail):
                last.data += piece
                last.size += size
            else:
                last = self._growing = Chunk(self._written_bytes, size, piece)
                self._unstored[last.start] = last
                if not is_head:
                    self._tail.append(last)
            self._head_bytes += size * is_head
            self._written_bytes += size
            self._kept_bytes += size
            self.unstored_bytes += size
            while self._kept_bytes > self._limit_bytes:
                oldest = self._tail.popleft()
                self._kept_bytes -= oldest.size
                self.gap = (self._head_bytes, oldest.start + oldest.size)
                self.release(oldest)

    def skip(self, size: int) -> None:
        """Counts bytes for which there is no room, so that readers see the gap."""
        self._written_bytes += size
        self._growing = None

    def take(self) -> list[Chunk]:
        """The chunks to store. They stay here until they are released."""
        self._growing = None
        return list(self._unstored.values())

    def release(self, chunk: Chunk) -> int:
        """Forgets the chunk's data, and returns how many bytes that frees."""
        freed_bytes, chunk.data = len(chunk.data), b""
        self._unstored.pop(chunk.start, None)
        self.unstored_bytes -= freed_bytes
        return freed_bytes


def _split(data: bytes, max_bytes: int) -> list[bytes]:
    """Splits UTF-8 after a line if it can, and never inside a character."""
    pieces, start = [], 0
    while len(data) - start > max_bytes:
        stop = data.rfind(b"\n", start, start + max_bytes) + 1 or start + max_bytes
        while data[stop] & 0xC0 == 0x80:
            stop -= 1
        pieces.append(data[start:stop])
        start = stop
    pieces.append(data[start:])
    return pieces
