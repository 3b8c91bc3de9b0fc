"""Bulk actions that are counted in one request and confirmed in another."""

from __future__ import annotations

import json
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Literal

from queued.store.driver.giving_way import giving_way
from queued.store.driver.statement import Operation, Statement, execute, number_array
from queued.store.queue import bulk
from queued.store.queue.jobs import Selection

Verb = Literal["retry", "cancel"]
MAX_JOBS = 20_000  # so that counting them is quick, and one request can change them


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


def prepare(verb: Verb, selection: Selection, filters: Mapping[str, str]) -> Operation[str]:
    """Stores the jobs that match now, and returns the action's key. It changes no job.

    A retry needs parents first. A cancellation takes dependants first, so that the end of a parent
    starts none of them.
    """
    matched = yield from bulk.matching(selection, MAX_JOBS + 1, newest_first=verb == "cancel")
    ids, key = matched[:MAX_JOBS], secrets.token_hex(12)
    yield from execute(
        """with expired as (delete from queued.bulk_action where expires_at < now())
        insert into queued.bulk_action (key, expires_at, verb, filters, total, has_more, ids)
        values (%(key)s, now() + interval '1 hour', %(verb)s, %(filters)s::text::json, %(total)s,
            %(has_more)s, %(ids)s::bigint[])
        on conflict do nothing""",
        key=key,
        verb=verb,
        filters=json.dumps(filters),
        total=len(ids),
        has_more=len(matched) > len(ids),
        ids=number_array(ids),
    )
    return key


def get(key: str) -> Operation[BulkAction | None]:
    """Finds an action that has not expired."""
    columns = ", ".join(field.name for field in fields(BulkAction))
    rows = yield from execute(
        f"select {columns} from queued.bulk_action where key = %(key)s and expires_at > now()",
        key=key,
    )
    return BulkAction(*rows[0]) if rows else None


def advance(key: str, by: str) -> Operation[int | None]:
    """Handles the next batch. Returns how many jobs it changed, or None if none was left."""
    statement = Statement(
        "select queued.advance_bulk_action(%(key)s, %(by)s, %(size)s::integer)",
        {"key": key, "by": by, "size": bulk.BATCH},
    )
    [[changed]] = yield from giving_way(statement)
    return None if changed is None else int(changed)
