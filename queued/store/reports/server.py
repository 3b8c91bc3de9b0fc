"""What `queued doctor` asks of the server."""

from __future__ import annotations

import secrets
from contextlib import closing
from dataclasses import dataclass

import psycopg

from queued.config.locate import Database
from queued.store.driver.connection import Connection, translate
from queued.store.driver.statement import Operation, Statement, execute


@dataclass(frozen=True, slots=True)
class Server:
    """Facts about the server and this connection."""

    version: str
    database: str
    role: str
    read_only: bool
    switched_off: list[str]  # of the settings that a queue needs


@dataclass(frozen=True, slots=True)
class VacuumBlocker:
    """Something that keeps vacuum from removing dead rows."""

    kind: str  # "session", "prepared" or "slot"
    name: str  # a pid, a transaction's gid or a slot's name
    role: str | None
    application: str | None
    open_s: float | None  # None where this role may not know
    transactions_behind: int


def server() -> Operation[Server]:
    """Reads the server's version and the settings that matter to a queue."""
    [row] = yield from execute("""
        select split_part(current_setting('server_version'), ' ', 1), current_database()::text,
            current_user::text, current_setting('transaction_read_only') = 'on',
            array(select name from unnest(
                array['fsync', 'synchronous_commit', 'full_page_writes', 'autovacuum']
            ) name where current_setting(name) = 'off')""")
    return Server(*row)


def oldest_vacuum_blocker(
    open_s: float, transactions_behind: int
) -> Operation[VacuumBlocker | None]:
    """Returns the oldest blocker that has reached either limit, if there is one."""
    # A transaction that has written holds back every database's snapshots. Those snapshots then
    # look as old as it is, so at equal age the writer comes first.
    rows = yield from execute(
        """
        select kind, name, role, application, date_part('epoch', now() - began), behind
        from (
            select 'session' as kind, pid::text as name, usename::text as role,
                application_name as application, xact_start as began,
                greatest(age(backend_xmin), age(backend_xid)) as behind,
                age(backend_xid) as wrote
            from pg_stat_activity
            where pid <> pg_backend_pid() and usesysid is not null
                and (datname = current_database() or datname is null or backend_xid is not null)
            union all
            select 'prepared', gid, owner::text, null, prepared, age(transaction), age(transaction)
            from pg_prepared_xacts
            union all
            select 'slot', slot_name::text, null, null, null, age(xmin), null
            from pg_replication_slots
        ) blocker
        where behind >= %(behind)s
            or behind is not null and date_part('epoch', now() - began) >= %(open_s)s
        order by behind desc, wrote desc nulls last, began limit 1""",
        open_s=open_s,
        behind=transactions_behind,
    )
    return VacuumBlocker(*rows[0]) if rows else None


def notifications_arrive(database: Database, timeout_s: float) -> bool:
    """Tests NOTIFY between two connections. One alone would hear itself, even behind a pooler."""
    token = secrets.token_hex(8)
    with (
        closing(Connection.open(database)) as listener,
        closing(Connection.open(database)) as sender,
    ):
        listener.run(Statement("listen queued_doctor", timeout_s=10))
        notify = "select pg_notify('queued_doctor', %(token)s)"
        sender.run(Statement(notify, {"token": token}, timeout_s=10))
        try:
            with closing(listener.notifies(timeout=timeout_s)) as heard:
                arrived = any(each.payload == token for each in heard)
        except psycopg.Error as error:
            raise translate(error, database, repeatable=True) from None
        listener.run(Statement("unlisten queued_doctor", timeout_s=10))
    return arrived
