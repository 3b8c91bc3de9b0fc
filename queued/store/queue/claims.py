"""Claims jobs for a daemon, and keeps their status while it holds them."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from math import inf
from typing import Any, NamedTuple

from msgspec import Struct, json, structs

from queued.protocol.jobs import JobList
from queued.store.driver.statement import Operation, call, number_array

_HEAD = (-(2**31), 0)
# A scan from the head of the index is slow while dead rows lie there, as under an old snapshot.
# Claims then resume where the last one ended, and return to the head for this share of the time.
_SLOW_SCAN_MS = 1.5
_HEAD_SHARE = 1 / 15


class HandlerQuota(Struct):
    """What a daemon may claim of one handler."""

    name: str
    may_prefetch: bool
    max_attempts: int
    at_most_once: bool
    max_running: int | None
    rate: int | None
    rate_window_s: float | None


class ScanState:
    """What one queue's claims have learned of its part of the index."""

    def __init__(self) -> None:
        self.incomplete_until = (
            inf  # If the last claim may have missed jobs: when to look for them.
        )
        self._from_head_at = 0.0
        self._last_head_scan_ms = 0.0
        self._resume_at: dict[str, tuple[int, int]] = {}
        self._limits: dict[str, int] = {}

    def wants(self, request: ClaimRequest) -> list[dict[str, Any]]:
        from_head = time.monotonic() >= self._from_head_at
        self.incomplete_until = inf if from_head else self._from_head_at
        wants = []
        for quota in request.quotas:
            limit = min(self._limits.get(quota.name, 0), request.room) if quota.may_prefetch else 0
            rank, job_id = _HEAD if from_head else self._resume_at.get(quota.name, _HEAD)
            scan = {"most": max(1, request.free, limit), "from_rank": rank, "from_id": job_id}
            wants.append(structs.asdict(quota) | scan)
        return wants

    def learn(
        self, wants: list[dict[str, Any]], jobs: JobList, priorities: list[int], scan_ms: float
    ) -> None:
        if self.incomplete_until == inf:
            # It takes the lesser of two, since one slow scan may be the scheduler's doing.
            is_slow = min(scan_ms, self._last_head_scan_ms) - 0.02 * len(wants) > _SLOW_SCAN_MS
            self._last_head_scan_ms = scan_ms
            self._from_head_at = time.monotonic() + scan_ms / 1000 / _HEAD_SHARE if is_slow else 0
        for name, last in dict(zip(jobs.names, range(len(jobs)), strict=True)).items():
            self._resume_at[name] = (-priorities[last], jobs.ids[last])
        counts = Counter(jobs.names)
        for want in wants:  # Every row that a claim looks at is locked, so ask for little more.
            taken, limit = counts[want["name"]], self._limits.get(want["name"], 0)
            wanted = taken * 4 if taken >= want["most"] else taken * 1.25 + 2
            self._limits[want["name"]] = int(max(wanted, min(limit, 4000) * 0.7))


class ClaimRequest(NamedTuple):
    queue: str
    free: int  # slots
    room: int  # for jobs in all, the prefetched ones included
    quotas: list[HandlerQuota]
    scan: ScanState


class ClaimResult(NamedTuple):
    token: int
    jobs: JobList
    for_free_slots: list[int]  # the ids of the jobs that are not prefetched
    more: bool  # Another claim may find more.


def claim(
    daemon_id: int, epoch: int, requests: Sequence[ClaimRequest]
) -> Operation[list[ClaimResult] | None]:
    """Returns None if the daemon's lease or epoch has ended."""
    wants = [request.scan.wants(request) for request in requests]
    asked = [
        {"queue": request.queue, "free": request.free, "room": request.room, "wants": wanted}
        for request, wanted in zip(requests, wants, strict=True)
    ]
    rows = yield from call(
        "select token, more, scan_ms, for_free_slots, priorities, details, ids, names, payloads,"
        " run_ats from json_to_recordset(%(requests)s::json)"
        " as r(queue text, free integer, room integer, wants json),"
        " queued.claim(%(daemon)s, %(epoch)s, r.queue, r.free, r.room, r.wants)",
        requests=json.encode(asked).decode(),
        daemon=daemon_id,
        epoch=epoch,
    )
    results = []
    for request, wanted, row in zip(requests, wants, rows, strict=True):
        token, more, scan_ms, for_free_slots, priorities, details, *columns = row
        if token is None:
            return None
        ids, names, payloads, run_ats = (column or [] for column in columns)
        jobs = JobList(ids, names, payloads, run_ats, json.decode(details or "[]"))
        request.scan.learn(wanted, jobs, priorities, scan_ms)
        results.append(ClaimResult(token, jobs, for_free_slots, more))
    return results


class Deadlines(NamedTuple):
    due_in_s: float | None  # until the next job falls due
    unblocks: bool  # Some jobs may have stopped waiting for others.
    stale_in_s: float | None  # until another daemon has been silent for too long
    oldest_permits_s: list[float | None]  # for each rate-limited handler
    was_listening: bool  # Producers were already sending notifications.


def next_deadlines(
    daemon_id: int, listen_s: float | None, rated: list[str]
) -> Operation[Deadlines]:
    """With `listen_s`, it also asks producers to send notifications for that long."""
    [row] = yield from call(
        "select due_in_s, unblocks, stale_in_s, oldest_permits_s, was_heard"
        " from queued.outlook(%(daemon)s, %(listen)s, %(rated)s::text[])",
        daemon=daemon_id,
        listen=listen_s,
        rated=rated,
    )
    return Deadlines(*row)


class StatusUpdate(Struct):
    id: int
    claim: int
    started: bool
    running_s: float | None
    phase: str | None
    percent: float | None


def exchange_status(
    job_ids: Sequence[int], updates: Sequence[StatusUpdate]
) -> Operation[dict[int, bool]]:
    """Returns those of the jobs that should stop, and for each whether it is to be killed."""
    rows = yield from call(
        "select job, kill from queued.watch(%(ids)s::bigint[], %(updates)s::json)",
        ids=number_array(job_ids),
        updates=json.encode(updates).decode(),
    )
    return {row[0]: row[1] for row in rows}
