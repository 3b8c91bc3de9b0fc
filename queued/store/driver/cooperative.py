"""Lets other greenlets run while a statement waits for the server.

psycopg chooses how to wait when it is imported. If gevent patches the process later, as under
`gunicorn --preload`, that wait stops every greenlet for a tenth of a second at a time.
"""

from __future__ import annotations

import select
from typing import Any, TypeVar

from psycopg.abc import PQGen
from psycopg.waiting import Wait

from queued.store.driver.connection import Connection

T = TypeVar("T")
_DEADLINE_CHECK_INTERVAL_MS = 100
_EVENTS = {Wait.R: select.POLLIN, Wait.W: select.POLLOUT, Wait.RW: select.POLLIN | select.POLLOUT}


def connection_type() -> type[Connection]:
    """The class of blocking connection that suits this process as it is now."""
    return Connection if select.poll.__module__ == "select" else _CooperativeConnection


class _CooperativeConnection(Connection):
    def wait(self, gen: Any, interval: float = 0, *args: Any, **kwargs: Any) -> Any:
        """Waits in the patched `select.poll`, so that psycopg only has to look at the socket."""
        return super().wait(_polling(self.pgconn.socket, gen), 0, *args, **kwargs)


def _polling(socket: int, steps: PQGen[T]) -> PQGen[T]:
    try:
        waiting = next(steps)
        while True:
            poller = select.poll()
            poller.register(socket, _EVENTS[waiting])
            poller.poll(_DEADLINE_CHECK_INTERVAL_MS)
            waiting = steps.send((yield waiting))
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
