"""Pauses of a handler or a queue. Claims read them, so they hold on every host at once."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime

from queued.config.files import suggest
from queued.errors import InvalidValue
from queued.store.driver.statement import Operation, execute
from queued.values import checked_text


@dataclass(frozen=True, slots=True)
class Paused:
    """A paused handler or queue."""

    name: str
    paused_at: datetime


def pauses() -> Operation[list[Paused]]:
    """Lists the pauses."""
    rows = yield from execute("select name, min(paused_at) from queued.pause group by 1 order by 1")
    return [Paused(name, paused_at.astimezone(UTC)) for name, paused_at in rows]


def pause(name: str, configured: Collection[str] = ()) -> Operation[bool]:
    """Returns False if it was already paused. `configured` adds the names in a config."""
    yield from _require_known(name, configured)
    rows = yield from execute(
        "insert into queued.pause (kind, name) values ('handler', %(name)s), ('queue', %(name)s)"
        " on conflict do nothing returning name",
        name=name,
    )
    return bool(rows)


def resume(name: str, configured: Collection[str] = ()) -> Operation[bool]:
    """Lifts a pause. Returns False if there was none."""
    yield from _require_known(name, configured)
    rows = yield from execute(
        "delete from queued.pause where name = %(name)s returning queued.wake('')::text", name=name
    )
    return bool(rows)


def _require_known(name: str, configured: Collection[str]) -> Operation[None]:
    """Refuses an unknown name, because pausing a misspelled one would stop nothing."""
    checked_text(name, "name")
    known = set(configured)
    for sql in (
        """select name from queued.pause union select name from queued.job_stats
        union select jsonb_object_keys(handlers || queues) from queued.daemon""",
        # This reads the whole backlog, so it comes last.
        "select distinct name from queued.pending union select name from queued.claimed",
    ):
        known.update(found for [found] in (yield from execute(sql)))
        if name in known:
            return
    fix = suggest(name, sorted(known), "`queued status` lists them.")
    raise InvalidValue(f'No handler, queue or job is named "{name}": {fix}', "name")
