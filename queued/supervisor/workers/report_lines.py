"""Parses the lines of a worker's pipe. A handler can write to that pipe, so each is validated."""

from __future__ import annotations

import typing

import msgspec

from queued.protocol.messages import Report

_decode_line = msgspec.json.Decoder(tuple[str, msgspec.Raw]).decode
_DECODERS = {kind.__name__: msgspec.json.Decoder(kind).decode for kind in typing.get_args(Report)}


class ReportLines:
    """Gathers bytes into lines, and turns each line into a report."""

    def __init__(self) -> None:
        self._unread = bytearray()

    def feed(self, data: bytes) -> list[Report | None]:
        """The reports that are now whole. The list ends with None at a malformed line."""
        self._unread += data
        if b"\n" not in data:
            return []
        *lines, self._unread = self._unread.split(b"\n")
        reports: list[Report | None] = []
        try:
            for name, fields in map(_decode_line, lines):
                reports.append(_DECODERS[name](fields))
        except (msgspec.MsgspecError, KeyError, UnicodeError, RecursionError):
            reports.append(None)
        return reports
