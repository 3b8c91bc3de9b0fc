"""How a migration gets the queue to itself, so that producers wait for it and do not fail."""

from __future__ import annotations

import time
from collections.abc import Iterable

from queued.store.admin.catalog import OBJECTS
from queued.store.admin.definitions import text_array
from queued.store.driver.statement import Operation, Pause, Statement, execute

# Producers queue up behind a migration that waits for a lock, so it gives way soon. That is also
# before PostgreSQL's default deadlock_timeout would end the other transaction.
GIVE_WAY = "set local lock_timeout = '500ms';"
_MAX_WAIT_FOR_OLDER_S = 5
_OTHER_TRANSACTIONS = (
    "select virtualxid from pg_locks join pg_stat_activity using (pid)"
    " where locktype = 'virtualxid' and granted and pid <> pg_backend_pid()"
    " and datname = current_database() and usesysid is not null"
)


def _lock(condition: str, mode: str) -> str:
    return f"""do $$
declare
    relation text;
begin
    for relation in
        select address from {OBJECTS} o where {condition}
        order by name <> 'migration', kind <> 'view', name
    loop
        execute 'lock table ' || relation || ' in {mode} mode';
    end loop;
end $$;"""


def lock_queue(tables: Iterable[str]) -> Operation[None]:
    """Takes every lock before any work is done. Raises LockBusy if one is not free soon.

    The order is that of producers and readers: `migration`, then the view, then the other tables.
    """
    is_ours = f"kind = 'table' and name = any({text_array(tables)})"
    yield Statement(
        # Autovacuum yields only to a lock that has waited for deadlock_timeout. This one can wait
        # that long, because it holds up no producer.
        "set local lock_timeout = '3s';"
        + _lock(is_ours, "share update exclusive")
        + GIVE_WAY
        + _lock(f"{is_ours} or kind = 'view' and name = 'jobs'", "access exclusive")
    )


def wait_for_older_transactions() -> Operation[None]:
    """Gives the open transactions a few seconds to end, since they may have cached old functions.

    Most long transactions have nothing to do with the queue, so none may prevent the upgrade.
    """
    deadline = time.monotonic() + _MAX_WAIT_FOR_OLDER_S
    older = set(map(tuple, (yield from execute(_OTHER_TRANSACTIONS))))
    while older and time.monotonic() < deadline:
        yield Pause(0.05)
        older &= set(map(tuple, (yield from execute(_OTHER_TRANSACTIONS))))
