"""Closes stale database connections around a job, as Django does around a request."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connections, reset_queries


@contextmanager
def fresh_connections() -> Iterator[None]:
    """A context manager and decorator for sync handlers that use the ORM."""
    # A transaction that is already open belongs to a test, and must stay open after the job.
    kept = [each for each in connections.all(initialized_only=True) if each.in_atomic_block]
    _close_stale(kept, probe=True)
    try:
        yield
    finally:
        _close_stale(kept, probe=False)
        reset_queries()


def _close_stale(kept: list[object], *, probe: bool) -> None:
    for each in connections.all(initialized_only=True):
        if each not in kept:
            each.close_if_unusable_or_obsolete()
            # A connection can break while the worker is idle. Unchecked, it would fail the job.
            if probe and each.connection is not None and not each.is_usable():
                each.close()
