"""Maps Celery's queues to queued's."""

from __future__ import annotations

from functools import lru_cache
from typing import Any


def queue_named(name: str) -> str:
    """queued's name for one of Celery's queues."""
    return "default" if name == "celery" else name


@lru_cache(4096)
def own_queue(app: Any, name: str) -> str:
    """The queue of a task's handler, which is that of a call with no options.

    Routing also adds that queue to the application's.
    """
    if not app.finalized or (task := app.tasks.get(name)) is None:
        return queue_named(app.conf.task_default_queue)
    options = {"queue": queue} if (queue := getattr(task, "queue", None)) else {}
    try:
        return queue_named(app.amqp.router.route(options, name, (), {}, task)["queue"].name)
    except Exception:  # The router needs a call's arguments, or names only an exchange.
        return queue_named(app.conf.task_default_queue)
