"""Lists groups, for operators."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from queued.store.driver.statement import Operation, execute


@dataclass(frozen=True, slots=True)
class GroupEntry:
    """A group's key, and its newest job."""

    key: str
    job_id: int
    name: str
    created_at: datetime


def starting_with(prefix: str, after: str, limit: int) -> Operation[list[GroupEntry]]:
    """Lists groups by key. It skips from key to key, so the groups' sizes do not matter."""
    rows = yield from execute(
        """with recursive found(key, place) as (
            select (select min(group_key) from queued.job
                    where group_key >= %(prefix)s and group_key > %(after)s), 1
            union all
            select (select min(group_key) from queued.job where group_key > key), place + 1
            from found where starts_with(key, %(prefix)s) and place < %(limit)s
        )
        select key, id, name, created_at from found, lateral (
            select id, name, created_at from queued.job where group_key <= key
            order by group_key desc, id desc limit 1) newest
        where starts_with(key, %(prefix)s) order by place""",
        prefix=prefix,
        after=after,
        limit=limit,
    )
    return [GroupEntry(*row) for row in rows]
