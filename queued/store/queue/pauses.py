"""Pauses, with or without an end. They are read in the database, so they hold on every host."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum

from queued.config.files import suggest
from queued.errors import InvalidValue
from queued.model.options import as_text
from queued.model.values import checked_text
from queued.store.driver.statement import Operation, execute


class Kind(StrEnum):
    """What a pause holds back. Where a kind is None, it means the handler and the queue."""

    HANDLER = "handler"
    QUEUE = "queue"
    TENANT = "tenant"
    SCHEDULE = "schedule"
    LIMIT = "limit"


Configured = Mapping[Kind, Collection[str]]  # the names in a config
_NO_CONFIG: Configured = {}

# The handlers that the daemons have under each shared limit, whose key begins with a separator.
_UNDER_LIMITS = """select substr(l.name, 2) as name, unnest(l.handlers) as handler
    from queued.daemon d, jsonb_to_recordset(d.limits) l(name text, handlers text[])
    where left(l.name, 1) = chr(31)"""

# The queries for each kind's names. The last one reads the whole backlog.
_NAMES = (
    (Kind.LIMIT, f"select name from ({_UNDER_LIMITS}) under"),
    (Kind.SCHEDULE, "select name from queued.schedule where owner = %(owner)s and not is_removed"),
    (Kind.QUEUE, "select jsonb_object_keys(queues) from queued.daemon"),
    (
        Kind.HANDLER,
        "select name from queued.job_stats"
        " union select jsonb_object_keys(handlers) from queued.daemon",
    ),
    (
        Kind.HANDLER,
        "select name from queued.pending_counts union select name from queued.claimed",
    ),
)


@dataclass(frozen=True, slots=True)
class Paused:
    """A pause that holds now."""

    name: str
    paused_at: datetime
    kind: Kind | None
    ends_at: datetime | None = None  # None if it lasts until it is resumed
    owner: str | None = None  # of a schedule
    handlers: Sequence[str] = ()  # under a shared limit

    def holds(self, kind: Kind) -> bool:
        return kind in _kinds(self.kind)

    def overlaps(self, kind: Kind | None) -> bool:
        return any(map(self.holds, _kinds(kind)))

    @property
    def subject(self) -> str:
        return subject(self.name, self.kind, self.owner)

    @property
    def resume_command(self) -> str:
        flag = f"--{self.kind} " if self.kind else "-- " if self.name.startswith("-") else ""
        owner = f" --owner {shlex.quote(self.owner)}" if self.owner else ""
        return f"queued resume {flag}{shlex.quote(self.name)}{owner}"

    def describe(self, show_time: Callable[[datetime], str]) -> str:
        """A sentence that says since when it holds, and until when."""
        end = f", until {show_time(self.ends_at)}" if self.ends_at else ""
        return f"{self.subject} has been paused since {show_time(self.paused_at)}{end}."


def subject(name: str, kind: Kind | None, owner: str | None = None) -> str:
    """How a message names what is paused."""
    return (f"{kind} {name}" if kind else name) + (f" of {owner}" if owner else "")


def names(paused: Collection[Paused], kind: Kind) -> set[str]:
    """The names of this kind that the pauses hold."""
    return {each.name for each in paused if each.holds(kind)}


def pauses() -> Operation[list[Paused]]:
    """Lists the pauses. A handler and a queue that were paused together are listed as one."""
    rows = yield from execute(
        f"""select name, paused_at, case when count(*) = 1 then min(kind) end,
            nullif(ends_at, 'infinity'), nullif(owner, ''), array(
                select distinct handler from ({_UNDER_LIMITS}) under
                where section = 'limit' and under.name = p.name order by 1)
        from queued.pause p, lateral (
            select case when kind in ('handler', 'queue') then '' else kind end) apart(section)
        where ends_at > statement_timestamp()
        group by section, name, owner, ends_at, paused_at
        order by section, name, owner, ends_at, paused_at"""
    )
    return [
        Paused(name, at.astimezone(UTC), kind and Kind(kind), end and end.astimezone(UTC), *rest)
        for name, at, kind, end, *rest in rows
    ]


def pause(
    name: str,
    kind: Kind | None = None,
    configured: Configured = _NO_CONFIG,
    owner: str | None = None,
    duration: timedelta | None = None,
) -> Operation[bool]:
    """Never shortens a pause. Returns False if there was one that lasts as long already."""
    yield from _require_known(name, kind, configured, owner)
    yield from _delete_ended()
    [[changed]] = yield from execute(
        "select bool_or(queued.pause_until(kind, %(name)s, %(owner)s,"
        " coalesce(statement_timestamp() + make_interval(secs => %(seconds)s), 'infinity')))"
        " from unnest(%(kinds)s::text[]) kind",
        kinds=[each.value for each in _kinds(kind)],
        name=name,
        owner=owner or "",
        seconds=None if duration is None else duration.total_seconds(),
    )
    return bool(changed)


def resume(
    name: str,
    kind: Kind | None = None,
    configured: Configured = _NO_CONFIG,
    owner: str | None = None,
) -> Operation[bool]:
    """Ends a pause now. Returns False if there was none."""
    yield from _require_known(name, kind, configured, owner)
    rows = yield from execute(
        "update queued.pause set ends_at = statement_timestamp()"
        " where kind = any(%(kinds)s::text[]) and name = %(name)s and owner = %(owner)s"
        " and ends_at > statement_timestamp() returning queued.wake('')::text",
        kinds=[each.value for each in _kinds(kind)],
        name=name,
        owner=owner or "",
    )
    yield from _delete_ended()
    return bool(rows)


def _delete_ended() -> Operation[None]:
    yield from execute("select queued.delete_ended_pauses()::text")


def held_among(job_ids: list[int]) -> Operation[set[int]]:
    """Those of these claimed jobs that a pause holds back."""
    rows = yield from execute(
        """select id from queued.claimed c, unnest(ids) held(id)
        where id = any(%(ids)s::bigint[]) and (
            c.name in (select name from queued.paused('handler'))
            or c.shared_limit in (select name from queued.paused('limit'))
            or c.queue in (select name from queued.paused('queue'))
            or (select tenant from queued.job j where j.id = held.id)
                in (select name from queued.paused('tenant')))""",
        ids=job_ids,
    )
    return {job_id for [job_id] in rows}


def paused_schedules_of(handler: str) -> Operation[set[tuple[str | None, str]]]:
    """The owner and name of each schedule of this handler that has a pause, ended or not."""
    rows = yield from execute(
        "select nullif(owner, ''), name from queued.pause join queued.schedule using (owner, name)"
        " where kind = 'schedule' and handler = %(handler)s",
        handler=handler,
    )
    return {(owner, name) for owner, name in rows}


def is_unambiguous(name: str) -> Operation[bool]:
    """Whether the daemons have a handler or a queue of this name, but not both."""
    [[answer]] = yield from execute(
        "select bool_or(handlers ? %(name)s) <> bool_or(queues ? %(name)s) from queued.daemon",
        name=checked_text(name, "name"),
    )
    return bool(answer)


def _kinds(kind: Kind | None) -> list[Kind]:
    return [kind] if kind else [Kind.HANDLER, Kind.QUEUE]


def _require_known(
    name: str, kind: Kind | None, configured: Configured, owner: str | None
) -> Operation[None]:
    """Refuses an unknown name, because pausing a misspelled one would stop nothing.

    Tenants are not declared, so one may be paused before it has any job.
    """
    if kind is Kind.TENANT:
        as_text({"tenant": name})
        return
    checked_text(name, kind or "name")
    if owner is not None:
        checked_text(owner, "owner")
        configured = _NO_CONFIG
    paused = [each for each in (yield from pauses()) if each.owner == owner]

    def known_as(kinds: list[Kind]) -> Operation[set[str]]:
        known: set[str] = set()
        for each in kinds:
            known.update(configured.get(each, ()), names(paused, each))
        for of_kind, sql in _NAMES:
            if name not in known and of_kind in kinds:
                known.update(found for [found] in (yield from execute(sql, owner=owner or "")))
        return known

    if name in (known := (yield from known_as(_kinds(kind)))):
        return
    listing = "schedules" if kind is Kind.SCHEDULE else "status"
    fix = suggest(name, sorted(known), f"`queued {listing}` lists them.")
    for other in () if kind else (Kind.LIMIT, Kind.SCHEDULE):
        if name in (yield from known_as([other])):
            fix = f"for the {other} of that name, use --{other}."
    what = kind or "handler, queue or job"
    raise InvalidValue(f'No {what} is named "{name}": {fix}', kind or "name")
