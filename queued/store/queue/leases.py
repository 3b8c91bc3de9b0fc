"""A daemon's own row, and what is done about daemons that stop renewing theirs."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from psycopg.sql import Identifier

from queued.errors import InvalidValue
from queued.store.driver.statement import Operation, Statement, execute


@dataclass(frozen=True)
class DaemonInfo:
    """The settings and state that a daemon stores in its row."""

    host: str
    pid: int
    instance: str
    stale_after: timedelta
    queues: Mapping[str, int]
    handlers: Mapping[str, str]
    schedules: Mapping[str, str]
    broken: Mapping[str, str]  # the handlers that it cannot load, and why
    calls: Mapping[str, str] = field(default_factory=dict)  # what each handler runs
    limits: Sequence[Mapping[str, object]] = ()
    stopping: bool = False
    on_cancel: Mapping[str, str | None] = field(default_factory=dict)  # for each handler


def heartbeat_interval_s(stale_after: timedelta) -> float:
    """How often a daemon renews its row."""
    return min(stale_after.total_seconds() / 10, 6)


def prepare_session(*, is_direct: bool) -> Operation[None]:
    # Our functions count on each statement seeing what others have committed.
    [[level]] = yield from execute("show default_transaction_isolation")
    if level != "read committed":
        yield from execute("set default_transaction_isolation = 'read committed'")
    if is_direct:  # A pooler's session is not ours alone.
        yield from execute("set idle_session_timeout = 0")
        # Without this, a backend that waits for a lock stays after we hang up.
        with suppress(InvalidValue):  # Some systems cannot check.
            yield from execute("set client_connection_check_interval = '1s'")


def listen() -> Operation[None]:
    [[channel]] = yield from execute("select left('queued.wake', 63)")
    yield Statement(f"listen {Identifier(channel).as_string()}")


def register(daemon_id: int, daemon_info: DaemonInfo, schema_version: int) -> Operation[None]:
    """Makes the row. Harmless to repeat, since no job is claimed before it has succeeded."""
    yield from execute(
        "insert into queued.daemon (id, host, pid, instance, stale_after, queues, handlers,"
        " schedules, schema_version)"
        " values (%(id)s, %(host)s, %(pid)s, %(instance)s, %(stale_after)s,"
        " '{}', '{}', '{}', %(version)s) on conflict do nothing returning id",
        id=daemon_id,
        version=schema_version,
        host=daemon_info.host,
        pid=daemon_info.pid,
        instance=daemon_info.instance,
        stale_after=daemon_info.stale_after,
    )


def renew(daemon_id: int, changed: DaemonInfo | None) -> Operation[datetime | None]:
    """The database's time, or None if the daemon has been given up for dead."""
    rows = yield from execute(
        "update queued.daemon set heartbeat_at = clock_timestamp(),"
        " stale_after = coalesce(%(stale_after)s, stale_after),"
        " queues = coalesce(%(queues)s::jsonb, queues),"
        " handlers = coalesce(%(handlers)s::jsonb, handlers),"
        " schedules = coalesce(%(schedules)s::jsonb, schedules),"
        " calls = coalesce(%(calls)s::jsonb, calls),"
        " limits = coalesce(%(limits)s::jsonb, limits),"
        " on_cancel = coalesce(%(on_cancel)s::jsonb, on_cancel),"
        " defined_at = case when calls <> %(calls)s::jsonb or schedules <> %(schedules)s::jsonb"
        "  then now() else defined_at end,"
        " stopping = coalesce(%(stopping)s, stopping),"
        " broken = coalesce(%(broken)s::jsonb, broken)"
        " where id = %(id)s and condemned is null returning heartbeat_at",
        id=daemon_id,
        stale_after=changed and changed.stale_after,
        queues=changed and json.dumps(changed.queues),
        handlers=changed and json.dumps(changed.handlers),
        schedules=changed and json.dumps(changed.schedules),
        calls=changed and json.dumps(changed.calls),
        limits=changed and json.dumps(changed.limits),
        on_cancel=changed and json.dumps(changed.on_cancel),
        stopping=changed and changed.stopping,
        broken=changed and json.dumps(changed.broken),
    )
    return rows[0][0] if rows else None


class HeldJob(NamedTuple):
    id: int
    claim: int
    name: str
    attempt: int
    max_attempts: int
    at_most_once: bool
    prefetched: bool
    isolated: bool
    cause: str | None
    meta: dict[str, str] | None = None


_HELD = """select j.id, c.token, c.name, coalesce(s.attempts, 0) + 1,
        greatest(s.attempts + 1, coalesce(j.max_attempts, c.max_attempts)), c.at_most_once,
        j.id <> all(c.started), s.isolated is true, d.condemned, j.meta
    from queued.claimed c join queued.daemon d on d.id = c.daemon_id
    cross join unnest(c.ids) held(id)
    cross join lateral (select * from queued.job where id = held.id offset 0) j
    left join lateral (select * from queued.job_state where id = held.id offset 0) s on true
    where """


def begin_epoch(daemon_id: int, epoch: int) -> Operation[list[HeldJob]]:
    """Ends earlier claims, even ones still on their way, and returns the jobs that they took."""
    yield from execute("select queued.begin_epoch(%(id)s, %(epoch)s)", id=daemon_id, epoch=epoch)
    return [HeldJob(*row) for row in (yield from execute(_HELD + "d.id = %(id)s", id=daemon_id))]


def mark_dead(
    own_id: int, dead_instances: list[str], connected_s: float | None
) -> Operation[list[str]]:
    """Gives up on dead and silent daemons, and returns the instances of all that are given up.

    Time in which this daemon or the server was away does not count as silence.
    """
    yield from execute("select queued.evict()")
    yield from execute(
        "update queued.daemon set condemned = format(case when instance = any(%(dead)s::text[])"
        "  then 'its daemon (pid %%s on %%s) died'"
        "  else 'its daemon (pid %%s on %%s) was silent for %%s s' end,"
        "  pid, host, round(date_part('epoch', now() - heartbeat_at)))"
        " where id = any(array(select id from queued.daemon"
        "  where id <> %(own)s and condemned is null and (instance = any(%(dead)s::text[])"
        "   or greatest(heartbeat_at, pg_postmaster_start_time(),"
        "    now() - make_interval(secs => %(connected)s)) + stale_after < now())"
        "  order by id for update)) returning id",
        own=own_id,
        dead=dead_instances,
        connected=connected_s,
    )
    rows = yield from execute("select instance from queued.daemon where condemned is not null")
    return [instance for [instance] in rows]


def orphans(limit: int) -> Operation[list[HeldJob]]:
    """The jobs that dead daemons still hold."""
    rows = yield from execute(_HELD + "d.condemned is not null limit %(limit)s", limit=limit)
    return [HeldJob(*row) for row in rows]


def delete_dead(leaving_id: int | None = None) -> Operation[None]:
    """Deletes the rows of dead daemons, and of one that is leaving, once they hold no job."""
    yield from execute(
        "delete from queued.daemon where (condemned is not null or id = %(id)s)"
        " and id not in (select daemon_id from queued.claimed) returning id",
        id=leaving_id,
    )
