"""Lets a statement wait for an application's open transaction without standing in its way."""

from __future__ import annotations

import time

from queued.store.driver.connection import LockBusy
from queued.store.driver.statement import Operation, Pause, Rows, Statement

# PostgreSQL tests this condition before it runs the query. The wait is far shorter than the default
# deadlock_timeout, so in a deadlock it is this statement that ends.
_BRIEFLY = "(select set_config('lock_timeout', '50ms', true)) is not null"
_MAX_PAUSE_S = 0.5


def giving_way(query: Statement, patience_s: float | None = None) -> Operation[Rows]:
    """Runs a query that is a transaction of its own, and starts again while a lock is in its way.

    Between tries it holds no lock and no connection. It raises LockBusy after `patience_s`, which
    is by default the query's timeout.
    """
    brief = query._replace(sql=f"select * from ({query.sql}) query where {_BRIEFLY}")
    began = time.monotonic()
    while True:
        try:
            return (yield brief)
        except LockBusy:
            waited_s = time.monotonic() - began
            if waited_s > (query.timeout_s if patience_s is None else patience_s):
                raise
        yield Pause(min(waited_s / 4, _MAX_PAUSE_S))
