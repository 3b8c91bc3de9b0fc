"""A step of a job, as it travels between a worker and the database."""

from __future__ import annotations

from typing import NamedTuple


class Step(NamedTuple):
    number: int  # how many steps the job had stored before
    name: str
    result: str = "null"  # JSON
    sleep_s: float | None = None  # Only a sleep has it: the time that is left.
