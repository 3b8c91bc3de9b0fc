"""Warns when a reload moves a handler out of a paused queue, which lets its jobs start."""

from __future__ import annotations

from queued.config.settings import Config
from queued.errors import QueuedError
from queued.logs import log
from queued.store.queue import pauses
from queued.store.queue.pauses import Kind
from queued.supervisor.cluster.connection import SupervisorConnection


async def warn_of_unpaused(
    old: Config, new: Config, connection: SupervisorConnection
) -> list[dict[str, str]]:
    """Logs and returns each handler that was held by its queue's pause, and no longer is."""
    moves = [
        {"handler": name, "old_queue": old.handlers[name].queue, "queue": handler.queue}
        for name, handler in new.handlers.items()
        if name in old.handlers and old.handlers[name].queue != handler.queue
    ]
    if not moves or not connection.is_up:
        return []
    try:
        paused = await connection.perform(pauses.pauses())
    except QueuedError as error:
        log.error("database.error", doing="reading the pauses", error=str(error))
        return []
    queues = pauses.names(paused, Kind.QUEUE)
    unpaused = [
        move
        for move in moves
        if move["old_queue"] in queues
        and move["queue"] not in queues
        and move["handler"] not in pauses.names(paused, Kind.HANDLER)
    ]
    for move in unpaused:
        log.warning("daemon.handler_unpaused", **move)
    return unpaused
