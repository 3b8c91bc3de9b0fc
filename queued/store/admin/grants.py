"""What an application's database role may do."""

from __future__ import annotations

from queued.store.admin.definitions import PRIVILEGES_ARE_LOST
from queued.store.driver.statement import Operation, execute


def grant(role: str) -> Operation[None]:
    """Lets a database role enqueue, read and cancel jobs."""
    yield from execute("select queued.grant_to(%(role)s::text)", role=role)


def damage() -> Operation[list[str]]:
    """A phrase if the privileges that `migrate` set were lost. Daemons can run without them."""
    [[are_lost]] = yield from execute(f"select {PRIVILEGES_ARE_LOST}")
    return ["the queue's functions are open to every role"] if are_lost else []
