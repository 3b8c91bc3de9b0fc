"""What an application's database role may do."""

from __future__ import annotations

from queued.store.driver.statement import Operation, execute


def grant(role: str) -> Operation[None]:
    """Lets a database role enqueue, read and cancel jobs."""
    yield from execute("select queued.grant_to(%(role)s::text)", role=role)
