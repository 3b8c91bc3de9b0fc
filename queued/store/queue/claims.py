"""A daemon's work on jobs: claiming them, watching them and storing how they end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.json import encode

from queued.store.driver.statement import Operation, call, number_array

HEAD = (-(2**31), 0)


def _json(value: object) -> str:
    return encode(value).decode()


class Want(Struct):
    name: str
    most: int
    ahead: bool
    max_attempts: int
    at_most_once: bool
    from_rank: int
    from_id: int
    max_running: int | None
    rate: int | None
    rate_window_s: float | None


class Demand(Struct):
    queue: str
    free: int
    room: int
    wants: list[Want]


class Supply(NamedTuple):
    """One queue's claim. The columns are None if it is empty, and in no particular order."""

    token: int | None
    more: bool
    scan_ms: float
    ids: list[int] | None
    names: list[str]
    priorities: list[int]
    attempts: list[int]
    max_attempts: list[int]
    run_ats: list[float]
    owners: list[str | None]
    payloads: list[str]
    parents: list[str | None]
    aheads: list[bool]
    solos: list[bool]


def claim(daemon_id: int, epoch: int, demands: Sequence[Demand]) -> Operation[list[Supply]]:
    rows = yield from call(
        "select c.* from json_to_recordset(%(demands)s::json)"
        " as d(queue text, free integer, room integer, wants json),"
        " queued.claim(%(daemon)s, %(epoch)s, d.queue, d.free, d.room, d.wants) c",
        demands=_json(demands),
        daemon=daemon_id,
        epoch=epoch,
    )
    return [Supply(*row) for row in rows]


class Outlook(NamedTuple):
    due_in_s: float | None
    unblocks: bool
    stale_in_s: float | None
    oldest_permits_s: list[float | None]
    was_heard: bool


def outlook(daemon_id: int, sleep_s: float | None, rated: list[str]) -> Operation[Outlook]:
    [row] = yield from call(
        "select due_in_s, unblocks, stale_in_s, oldest_permits_s, was_heard"
        " from queued.outlook(%(daemon)s, %(sleep)s, %(rated)s::text[])",
        daemon=daemon_id,
        sleep=sleep_s,
        rated=rated,
    )
    return Outlook(*row)


def complete(
    ids: list[int], claims: list[int], durations_ms: list[float], results: list[str | None]
) -> Operation[tuple[list[int], bool]]:
    """`ids` ascend. Returns those that were not stored, and whether other jobs were waiting."""
    [[refused, unblocks]] = yield from call(
        "select * from queued.complete(%(ids)s::bigint[], %(claims)s::bigint[],"
        " %(durations)s::real[], string_to_array(%(results)s::text, chr(10), '')::json[])",
        ids=number_array(ids),
        claims=number_array(claims),
        durations=number_array(durations_ms),
        results="\n".join([result or "" for result in results]) if any(results) else None,
    )
    return refused, unblocks


class Ending(Struct, omit_defaults=True):
    id: int
    claim: int
    state: str
    refund: bool
    solo: bool
    outcome: str | None = None
    delay_s: float | None = None
    duration_ms: float | None = None
    message: str | None = None
    result: str | None = None
    error: str | None = None
    diagnostics: str | None = None
    phase: str | None = None
    percent: float | None = None


def settle(endings: Sequence[Ending]) -> Operation[dict[int, str]]:
    """For each job, which may appear once: its new state, "busy", "stored" or "refused"."""
    rows = yield from call(
        "select * from queued.settle(%(endings)s::json)",
        endings=_json(sorted(endings, key=lambda ending: ending.id)),
    )
    return {row[0]: row[1] for row in rows}


class News(Struct):
    id: int
    claim: int
    ran_s: float | None  # None: it waits for a worker
    phase: str | None
    percent: float | None


def watch(running: Sequence[int], news: Sequence[News]) -> Operation[dict[int, bool]]:
    """The jobs that should stop, and for each whether it is to be killed."""
    rows = yield from call(
        "select * from queued.watch(%(running)s::bigint[], %(news)s::json)",
        running=number_array(running),
        news=_json(news),
    )
    return {row[0]: row[1] for row in rows}
