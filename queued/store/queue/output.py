"""Stores what jobs have printed and logged."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct
from msgspec.json import encode

from queued.store.driver.statement import Operation, call


class NewChunk(Struct, gc=False):
    """A part of one attempt's output. `start` counts the bytes before it, kept or not."""

    job_id: int
    claim: int
    start: int
    attempt: int
    text: str


class Gap(Struct):
    """The bytes of an attempt's output that are no longer kept."""

    job_id: int
    claim: int
    start: int
    stop: int


def store(chunks: Sequence[NewChunk], gaps: Sequence[Gap]) -> Operation[None]:
    yield from call(
        "select queued.store_output(%(chunks)s::json, %(gaps)s::json)",
        chunks=encode(chunks).decode(),
        gaps=encode(gaps).decode(),
    )
