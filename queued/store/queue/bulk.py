"""Changes to many jobs. Except for `submit_all`, each call is one short transaction."""

from __future__ import annotations

import sys
from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from queued.errors import CommitUnknown, DatabaseUnavailable
from queued.store.driver.giving_way import giving_way
from queued.store.driver.statement import Operation, Statement, number_array
from queued.store.queue.new_jobs import submission
from queued.store.queue.selection import Selection

# Few enough that a daemon which needs one of the rows waits less than its lock_timeout.
BATCH = 500
_STAGES = {  # each one's condition, and whether it is final
    "state = 'pending'": False,
    "state = 'running'": False,
    "state = 'cancel_requested'": False,
    "finished_at is not null": True,
}


def submit_all(
    name: str, batches: Iterable[Sequence[str]], options: Mapping[str, str], from_job: int | None
) -> Operation[Sequence[int]]:
    """Stores all the jobs or none. It needs one connection, which is closed if this raises."""
    ids = array("q")
    yield Statement("begin isolation level read committed")
    try:
        for batch in batches:
            [[stored]] = yield submission(name, batch, options, from_job)
            ids.extend(map(int, stored.split(",")))
    except CommitUnknown:
        raise DatabaseUnavailable(
            "The connection to PostgreSQL was lost before the commit, so nothing was stored."
        ) from None
    yield Statement("commit", repeatable=False)
    return ids


def _in_each_stage(selection: Selection, columns: str, suffix: str) -> tuple[str, dict[str, Any]]:
    """Given all stages at once, PostgreSQL may read every claim again for each job of an owner."""
    where, params = selection.where()
    stages = ["true"]
    if selection.state is None:
        stages = [stage for stage, final in _STAGES.items() if not selection.finality - {final}]
    searches = (
        f"(select {columns} from queued.jobs where {where} and {stage} {suffix})"
        for stage in stages
    )
    return " union all ".join(searches), params


def any_match(selection: Selection) -> Operation[bool]:
    """Whether any job matches, at one moment."""
    searches, params = _in_each_stage(selection, "id", "limit 1")
    return bool((yield Statement(f"select id from ({searches}) found limit 1", params)))


def in_cancel_order(ids: Sequence[int], selection: Selection) -> Operation[Sequence[int]]:
    """Moves the jobs that a parent's cancellation would start to the front, the newest first."""
    if len(ids) <= BATCH:
        return ids
    found = yield from matching(replace(selection, survives_parents=True))
    if not (first := set(found).intersection(ids)):
        return ids
    return array("q", chain(sorted(first, reverse=True), (i for i in ids if i not in first)))


def matching(
    selection: Selection, limit: int | None = None, *, newest_first: bool = False
) -> Operation[Sequence[int]]:
    """Returns the ids, by default in ascending order, so that parents come before dependants."""
    order = f"order by id {'desc' if newest_first else 'asc'} limit %(limit)s"
    searches, params = _in_each_stage(selection, "id", order)
    # Packed, since millions of rows would take seconds and gigabytes.
    [[packed]] = yield Statement(
        "select string_agg(int8send(id), '')"
        f" from (select id from ({searches}) found {order}) ordered",
        {**params, "limit": limit},
        timeout_s=600,
    )
    ids = array("q", packed or b"")
    if sys.byteorder == "little":
        ids.byteswap()
    return ids


def cancel(
    ids: Sequence[int], still: Selection, by: str | None, *, force: bool
) -> Operation[list[int]]:
    """Cancels those of the jobs that are `still` selected, and returns them with their children.

    If they are selected by their group, what they still enqueue into it is cancelled too.
    """
    where, params = replace(still, ids=ids).where()
    function = "cancel_many" if still.group is None else "cancel_members"
    statement = Statement(
        f"select queued.{function}(array(select id from queued.jobs where {where}),"
        " %(by)s::text, %(force)s)",
        {**params, "by": by, "force": force},
        repeatable=False,
    )
    [[asked]] = yield from giving_way(statement)
    return list(asked)


def purge(ids: Sequence[int]) -> Operation[int]:
    """Deletes finished jobs, except parents of unfinished ones. Returns how many it deleted."""
    [[purged]] = yield Statement(
        "select queued.purge(%(ids)s::bigint[])", {"ids": number_array(ids)}
    )
    return int(purged)
