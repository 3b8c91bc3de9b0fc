"""Code whose annotations name what only a type checker imports."""

from __future__ import annotations

from contextlib import contextmanager
from datetime import date
from typing import TYPE_CHECKING, TypedDict

if TYPE_CHECKING:
    from decimal import Decimal

    from queued import JobContext


class Price(TypedDict):
    amount: Decimal


@contextmanager
def traced(job: JobContext):
    yield


def due(job: JobContext) -> date:
    return date(2030, 1, 1)


class Calendar:
    def due(self, job: JobContext) -> date:
        return due(job)


def total() -> Decimal:
    raise AssertionError("It must not be called.")


def handler(payload, job: JobContext):
    return [repr(job.step("function", due, job)), repr(job.step("method", Calendar().due, job))]


def unconvertible(payload, job: JobContext):
    job.step("total", total)
