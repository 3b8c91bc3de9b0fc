"""Pauses of a handler, a queue or a tenant. Claims read them, so they hold on every host."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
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


Configured = Mapping[Kind, Collection[str]]  # the names in a config
_NO_CONFIG: Configured = {}

# The queries for each kind's names. The last one reads the whole backlog.
_NAMES = (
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
    """A paused handler, queue or tenant."""

    name: str
    paused_at: datetime
    kind: Kind | None

    def holds(self, kind: Kind) -> bool:
        return kind in _kinds(self.kind)

    @property
    def subject(self) -> str:
        return subject(self.name, self.kind)

    @property
    def resume_command(self) -> str:
        flag = f"--{self.kind} " if self.kind else "-- " if self.name.startswith("-") else ""
        return f"queued resume {flag}{shlex.quote(self.name)}"


def subject(name: str, kind: Kind | None) -> str:
    """How a message names what is paused."""
    return f"{kind} {name}" if kind else name


def names(paused: Collection[Paused], kind: Kind) -> set[str]:
    """The names of this kind that the pauses hold."""
    return {each.name for each in paused if each.holds(kind)}


def pauses() -> Operation[list[Paused]]:
    """Lists the pauses. Those of a handler and a queue with one name are listed as one."""
    rows = yield from execute(
        "select name, min(paused_at), case when count(*) = 1 then min(kind) end from queued.pause"
        " group by kind = 'tenant', name order by kind = 'tenant', name"
    )
    return [Paused(name, at.astimezone(UTC), kind and Kind(kind)) for name, at, kind in rows]


def pause(
    name: str, kind: Kind | None = None, configured: Configured = _NO_CONFIG
) -> Operation[bool]:
    """Returns False if it was already paused."""
    yield from _require_known(name, kind, configured)
    rows = yield from execute(
        "insert into queued.pause (kind, name) select unnest(%(kinds)s::text[]), %(name)s"
        " on conflict do nothing returning name",
        kinds=[each.value for each in _kinds(kind)],
        name=name,
    )
    return bool(rows)


def resume(
    name: str, kind: Kind | None = None, configured: Configured = _NO_CONFIG
) -> Operation[bool]:
    """Lifts a pause. Returns False if there was none."""
    yield from _require_known(name, kind, configured)
    rows = yield from execute(
        "delete from queued.pause where kind = any(%(kinds)s::text[]) and name = %(name)s"
        " returning queued.wake('')::text",
        kinds=[each.value for each in _kinds(kind)],
        name=name,
    )
    return bool(rows)


def is_unambiguous(name: str) -> Operation[bool]:
    """Whether the daemons have a handler or a queue of this name, but not both."""
    [[answer]] = yield from execute(
        "select bool_or(handlers ? %(name)s) <> bool_or(queues ? %(name)s) from queued.daemon",
        name=checked_text(name, "name"),
    )
    return bool(answer)


def _kinds(kind: Kind | None) -> list[Kind]:
    return [kind] if kind else [Kind.HANDLER, Kind.QUEUE]


def _require_known(name: str, kind: Kind | None, configured: Configured) -> Operation[None]:
    """Refuses an unknown name, because pausing a misspelled one would stop nothing.

    Tenants are not declared, so one may be paused before it has any job.
    """
    if kind is Kind.TENANT:
        as_text({"tenant": name})
        return
    checked_text(name, kind or "name")
    paused = yield from pauses()
    known: set[str] = set()
    for each in _kinds(kind):
        known.update(configured.get(each, ()), names(paused, each))
    for of_kind, sql in _NAMES:
        if name not in known and of_kind in _kinds(kind):
            known.update(found for [found] in (yield from execute(sql)))
    if name not in known:
        fix = suggest(name, sorted(known), "`queued status` lists them.")
        what = kind or "handler, queue or job"
        raise InvalidValue(f'No {what} is named "{name}": {fix}', kind or "name")
