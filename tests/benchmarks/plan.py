"""What a benchmark is made of: sections of rows, and the targets that rows must reach."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    figure: str
    bound: float
    of: str | None = None  # the row whose figure the bound is a multiple of
    at_most: bool = False


@dataclass(frozen=True)
class Row:
    name: str
    measure: Callable  # takes the Lab; returns figures by their column heading
    targets: tuple[Target, ...] = ()
    once: bool = False  # too slow to repeat in every round


@dataclass(frozen=True)
class Section:
    name: str
    method: str
    rows: list[Row]
    baseline: str | None = None  # the row that the others are shown as a ratio of
