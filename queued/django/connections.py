"""Does for a job what Django does for a request: sees to its database connections."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connections, reset_queries


@contextmanager
def fresh_connections() -> Iterator[None]:
    """Also a decorator, for blocking handlers that use the ORM."""
    # A transaction that is open before the job is a test's, and must outlive it.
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
            # A worker idles for hours, and Django itself would find out by failing the job.
            if probe and each.connection is not None and not each.is_usable():
                each.close()
