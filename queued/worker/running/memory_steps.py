"""Keeps the steps of a job that must change nothing: in `call`, `replay` and tests."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from queued.protocol.steps import Child, NewChildren, Step, Stored


class MemoryStepStore:
    """For an attempt that must not change any job. Its children never finish."""

    is_durable = False
    skips_sleeps = False

    def __init__(self, stored: Iterable[Step] = ()) -> None:
        self.stored = list(stored)
        self.added: list[Step] = []

    def load(self, job_id: int) -> list[Step]:
        return self.stored

    def store(self, batch: int, job_id: int, steps: Sequence[Step]) -> Stored:
        self.added += steps
        return Stored(steps[-1])

    def start_children(
        self,
        batch: int,
        job_id: int,
        steps: Sequence[Step],
        children: Sequence[NewChildren],
        is_cleaning_up: bool,
    ) -> bool:
        self.store(batch, job_id, steps)
        return True

    def children(self, job_id: int, name: str) -> tuple[list[Child], bool]:
        return [Child(0, None)], False

    def jobs(self, ids: Sequence[int]) -> list[dict[str, Any]]:
        return []

    def shares_queue(self, batch: int, handlers: Sequence[str]) -> bool:
        return False
