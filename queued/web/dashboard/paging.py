"""Splits a list that is already in memory into pages."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")
PAGE_SIZE = 50


@dataclass(frozen=True)
class Page(Generic[T]):
    rows: Sequence[T]
    number: int
    last: int


def page_of(rows: Sequence[T], number: int) -> Page[T]:
    """A number out of range gives the nearest page, since the list may shrink between requests."""
    last = max(1, math.ceil(len(rows) / PAGE_SIZE))
    number = min(max(number, 1), last)
    return Page(rows[(number - 1) * PAGE_SIZE : number * PAGE_SIZE], number, last)
