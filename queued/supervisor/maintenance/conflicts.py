"""Warns when another daemon gives a handler's or a schedule's name another definition."""

from __future__ import annotations

import hashlib
import os

from queued.config.settings import Handler
from queued.logs import log
from queued.store.reports import conflicts
from queued.supervisor.cluster.connection import SupervisorConnection
from queued.supervisor.maintenance.tasks import Task
from queued.system.inbox import next_multiple
from queued.system.os_text import storable

_INTERVAL_S = 60


def handler_definition(handler: Handler) -> str:
    """What it runs. Folders differ between hosts, and a command's arguments may be secret."""
    if not handler.command:
        return str(handler.call)
    words = [storable(os.path.basename(word)) for word in handler.command]
    return f"{words[0]}|{hashlib.sha256(repr(words).encode()).hexdigest()[:6]}"


class WarnOfConflicts(Task):
    """Logs each conflict once, when it appears."""

    name = "conflicts"

    def __init__(self) -> None:
        super().__init__()
        self._logged: set[tuple[str, str]] = set()

    async def run(self, connection: SupervisorConnection, now: float) -> bool:
        found = {each[:2]: each for each in await connection.perform(conflicts.conflicts())}
        for key, conflict in found.items():
            if key not in self._logged:
                log.warning("daemon.name_conflict", **conflict._asdict(), fix=conflicts.FIX)
        self._logged = set(found)
        self.due_at = next_multiple(now, _INTERVAL_S)
        return False
