"""Bulk actions that are counted in one request and confirmed in another."""

from __future__ import annotations

import json
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal

from queued.store.driver.giving_way import giving_way
from queued.store.driver.statement import Operation, Statement, execute, number_array
from queued.store.queue import bulk, job_errors
from queued.store.queue.selection import Selection

Verb = Literal["retry", "cancel"]
MAX_JOBS = 20_000  # so that counting them is quick, and one request can change them
_MAX_LISTED = 10


@dataclass(frozen=True, slots=True)
class BulkAction:
    """A fixed set of jobs to retry or cancel, and what has been done to them."""

    key: str
    verb: Verb
    filters: Mapping[str, str]
    total: int
    has_more: bool  # whether more than MAX_JOBS matched
    confirmed_by: str | None
    handled: int
    changed: int
    merged: int  # of those that it changed, into another job with their key
    refused: int
    problems: list[str]
    errors: list[dict[str, Any]]  # the fields of each DistinctError, when the jobs were counted
    owners: list[tuple[str | None, int]]  # of a group's jobs, with how many each has
    asked_to_stop: int  # of those that it changed, because they were running


def prepare(verb: Verb, selection: Selection, filters: Mapping[str, str]) -> Operation[str]:
    """Stores the jobs that match now, and returns the action's key. It changes no job.

    A retry needs parents first. A cancellation takes dependants first, so that the end of a parent
    starts none of them.
    """
    matched = yield from bulk.matching(selection, MAX_JOBS + 1, newest_first=verb == "cancel")
    ids, key = matched[:MAX_JOBS], secrets.token_hex(12)
    errors = yield from job_errors.distinct_errors(ids, _MAX_LISTED)
    owners = (yield from _owners(ids)) if selection.group and not selection.owner else []
    yield from execute(
        """with expired as (delete from queued.bulk_action where expires_at < now())
        insert into queued.bulk_action
            (key, expires_at, verb, filters, total, has_more, ids, errors, owners)
        values (%(key)s, now() + interval '1 hour', %(verb)s, %(filters)s::text::json, %(total)s,
            %(has_more)s, %(ids)s::bigint[], %(errors)s::text::json, %(owners)s::text::json)
        on conflict do nothing""",
        key=key,
        verb=verb,
        filters=json.dumps(dict(filters)),
        errors=json.dumps([asdict(each) for each in errors]),
        owners=json.dumps(owners),
        total=len(ids),
        has_more=len(matched) > len(ids),
        ids=number_array(ids),
    )
    return key


def _owners(ids: Sequence[int]) -> Operation[list[tuple[str | None, int]]]:
    rows = yield from execute(
        "select (select owner from queued.job where id = given.id), count(*)"
        " from unnest(%(ids)s::bigint[]) given(id) group by 1 order by 2 desc, 1 limit %(limit)s",
        ids=number_array(ids),
        limit=_MAX_LISTED,
    )
    return [(owner, count) for owner, count in rows]


def get(key: str) -> Operation[BulkAction | None]:
    """Finds an action that has not expired."""
    columns = ", ".join(field.name for field in fields(BulkAction))
    rows = yield from execute(
        f"select {columns} from queued.bulk_action, cardinality(stopping) asked_to_stop"
        " where key = %(key)s and expires_at > now()",
        key=key,
    )
    return BulkAction(*rows[0]) if rows else None


def followed_states(key: str) -> Operation[dict[str, int]]:
    """Counts by state an action's retries, or the jobs that it asked to stop, if they are kept."""
    rows = yield from execute(
        """select state::text, count(*) from (
            select coalesce((select state from queued.outcome where id = job),
                (select 'pending'::queued.state from queued.pending where id = job),
                queued.state_of(job)) as state
            from (select distinct unnest(case verb when 'retry' then results else stopping end)
                  from queued.bulk_action where key = %(key)s) followed(job) offset 0
        ) states where state is not null group by states.state order by states.state""",
        key=key,
    )
    return {state: int(count) for state, count in rows}


def advance(key: str, by: str) -> Operation[int | None]:
    """Handles the next batch. Returns how many jobs it changed, or None if none was left."""
    statement = Statement(
        "select queued.advance_bulk_action(%(key)s, %(by)s, %(size)s::integer)",
        {"key": key, "by": by, "size": bulk.BATCH},
    )
    [[changed]] = yield from giving_way(statement)
    return None if changed is None else int(changed)
