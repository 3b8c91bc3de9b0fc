"""Claims jobs for a daemon, and keeps their status while it holds them."""

from __future__ import annotations

import time
from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from msgspec import Struct, json

from queued.protocol.jobs import JobList
from queued.store.driver.statement import Operation, Statement, call, number_array
from queued.store.queue import attempts

# A scan from the head of the index is slow while dead rows lie there, as under an old snapshot.
# Claims then resume where the last one began, and return to the head for this share of the time.
_SLOW_SCAN_MS = 1.5
_SCAN_MS_PER_HANDLER = 0.02
_HEAD_SHARE = 1 / 15
_MAX_CURSORS = 64
_PAYLOAD_SEPARATOR = "\x1f"
SHARED = "\x1f"


class LimitRule(Struct, omit_defaults=True, frozen=True):
    """A limit, in total or for each tenant."""

    name: str  # a handler's, or SHARED and the name of a shared limit
    max_running: int | None = None
    rate: int | None = None
    window_s: float | None = None


class HandlerQuota(Struct, omit_defaults=True):
    """What a daemon may claim of one handler in one queue."""

    name: str  # the line's, which in the handler's own queue is the handler's
    may_prefetch: bool
    max_attempts: int
    at_most_once: bool
    limits: list[LimitRule] | None = None
    tenant_limits: list[LimitRule] | None = None
    on_failure: str | None = None
    shared_limit: str | None = None
    # The place in the handler's line from which to read. ScanState sets it.
    rank: int | None = None
    due_at: str | None = None
    id: int | None = None


class ScanState:
    """What one queue's claims have learned of its part of the index."""

    def __init__(self) -> None:
        self.incomplete_until = inf  # If the last claim may have missed jobs, when to look again.
        self.is_slow = False
        self._from_head_at = 0.0
        self._last_head_scan_ms = 0.0
        self.max_jobs: int | None = None  # that the next claim is likely to have room for
        self._heads: dict[str, tuple[int, str, int]] = {}
        # The tenant that was served last, by the keys that queued.turns_at_rank makes. A key that
        # is new or has been dropped starts from the latest of all, which has the key "".
        self.cursors: dict[str, str] = {}
        # The lines of ready jobs that were enqueued with this queue, each with its handler.
        self.routed: dict[str, str] = {}

    def move_cursor(self, key: str, tenant: str) -> None:
        for each in (key, ""):
            self.cursors.pop(each, None)
            self.cursors[each] = tenant
        if len(self.cursors) > _MAX_CURSORS:
            del self.cursors[next(iter(self.cursors))]

    def restart(self) -> None:
        """The next claim reads from the head, where jobs that were returned now lie."""
        self._from_head_at = 0

    def position(self, quotas: list[HandlerQuota]) -> None:
        from_head = time.monotonic() >= self._from_head_at
        self.incomplete_until = inf if from_head else self._from_head_at
        for quota in () if from_head else quotas:
            quota.rank, quota.due_at, quota.id = self._heads.get(quota.name, (None, None, None))

    def learn(self, scan_ms: float, heads: str | None, handlers: int) -> None:
        self._heads.update(json.decode(heads or "{}"))
        if self.incomplete_until == inf:
            # It takes the lesser of two, since one slow scan may be the scheduler's doing.
            usual_ms = _SLOW_SCAN_MS + _SCAN_MS_PER_HANDLER * handlers
            was_slow, self.is_slow = self.is_slow, scan_ms > usual_ms
            if was_slow and self.is_slow:
                wait_s = min(scan_ms, self._last_head_scan_ms) / 1000 / _HEAD_SHARE
                self._from_head_at = time.monotonic() + wait_s
            self._last_head_scan_ms = scan_ms


class ClaimRequest(NamedTuple):
    queue: str
    free: int  # slots
    room: int  # for jobs in all, the prefetched ones included
    quotas: list[HandlerQuota]
    scan: ScanState

    @property
    def jobs_to_read(self) -> int:
        return min(self.room, max(self.free + 1, self.scan.max_jobs or self.room))


class ClaimResult(NamedTuple):
    token: int
    jobs: JobList
    for_free_slots: list[int]  # the ids of the jobs that are not prefetched
    more: bool  # Another claim may find more.
    has_new_lines: bool  # `ScanState.routed` has gained some.
    has_rivals: bool  # Other lines share a limit with these, and may free room in it unnoticed.


_CLAIM_COLUMNS = (
    "token, more, scan_ms, heads, for_free_slots, ids, names, run_ats, payloads, details,"
    " last_served, routed, has_rivals"
)
_CLAIM_CALL = (
    "json_to_recordset(%(requests)s::json)"
    " as r(queue text, free integer, room integer, quotas json, wants_heads boolean,"
    " cursors jsonb),"
    " queued.claim(%(daemon)s, {epoch}, queue, free, room, quotas, wants_heads, cursors)"
)
_CLAIM = f"select {_CLAIM_COLUMNS} from {_CLAIM_CALL.format(epoch='%(epoch)s')}"
# The claim's argument depends on the completions' answer, which makes those run first.
_EPOCH_AFTER_COMPLETING = "case when all_stored is not null then %(epoch)s end"
_COMPLETE_AND_CLAIM = (
    f"select {_CLAIM_COLUMNS}, {attempts.COMPLETE_COLUMNS} from {attempts.COMPLETE_CALL},"
    f" {_CLAIM_CALL.format(epoch=_EPOCH_AFTER_COMPLETING)}"
)


def claim(
    daemon_id: int,
    epoch: int,
    requests: Sequence[ClaimRequest],
    completions: Sequence[attempts.Completions] = (),
) -> Operation[tuple[list[ClaimResult] | None, attempts.Completed | None]]:
    """Claims for each queue, or returns None for them if the daemon's lease or epoch has ended.

    It first stores any completions, in the same transaction, so that a job's successor can start
    after one round trip and one commit.
    """
    for request in requests:
        request.scan.position(request.quotas)
    asked = [
        {
            "queue": r.queue,
            "free": r.free,
            "room": r.jobs_to_read,
            "quotas": r.quotas,
            "wants_heads": r.scan.is_slow,
            "cursors": r.scan.cursors,
        }
        for r in requests
    ]
    sent_at = time.monotonic()
    rows = yield from call(
        _COMPLETE_AND_CLAIM if completions else _CLAIM,
        requests=json.encode(asked).decode(),
        daemon=daemon_id,
        epoch=epoch,
        **(attempts.complete_parameters(completions) if completions else {}),
    )
    completed = attempts.Completed.of(rows[0][13:]) if completions else None
    results = []
    for request, row in zip(requests, rows, strict=True):
        token, more, scan_ms, heads, for_free_slots = row[:5]
        ids, names, run_ats, payloads, details, last_served, routed, has_rivals = row[5:13]
        if token is None:
            return None, completed
        request.scan.learn(scan_ms, heads, len(request.quotas))
        if last_served:
            request.scan.move_cursor(*last_served)
        jobs = JobList([], [], [], [], [])
        if ids:
            payloads, details = payloads.split(_PAYLOAD_SEPARATOR), json.decode(f"[{details}]")
            jobs = JobList(ids, names, payloads, run_ats, details)
            for each in filter(None, details):
                if "start_by" in each:
                    each["start_by"] += sent_at
        # Large payloads, or jobs that need a free slot, can cut a claim short. The next one then
        # reads only a few more rows, since reading thousands would cost more than all the rest.
        is_full = more and len(jobs) < request.jobs_to_read
        request.scan.max_jobs = len(jobs) * 5 // 4 + 1 if is_full else None
        known, request.scan.routed = request.scan.routed, json.decode(routed or "{}")
        has_new_lines = not request.scan.routed.keys() <= known.keys()
        results.append(
            ClaimResult(token, jobs, for_free_slots, bool(more), has_new_lines, has_rivals)
        )
    return results, completed


def read_large_payloads(jobs: JobList) -> Operation[None]:
    """Fills in the payloads that the claim has left empty, as UTF-8."""
    positions = {jobs.ids[n]: n for n, payload in enumerate(jobs.payloads) if not payload}
    rows = yield Statement(
        "select j.id, json_send(j.payload) from unnest(%(ids)s::bigint[]) wanted(id),"
        " lateral (select id, payload from queued.job where id = wanted.id offset 0) j",
        {"ids": number_array(positions)},
        frequent=True,
    )
    for job_id, payload in rows:
        jobs.payloads[positions[job_id]] = payload


class Deadlines(NamedTuple):
    due_in_s: float | None  # until the next job falls due
    slot_in_s: float | None  # until a schedule that was made at run time is due
    unblocks: bool  # Some jobs may have stopped waiting for others.
    stale_in_s: float | None  # until another daemon has been silent for too long
    oldest_permits_s: list[float | None]  # for each of `rated`, then of `rated_per_tenant`
    was_listening: bool  # Producers were already sending notifications.
    expiry_in_s: float | None  # until the next pending job expires
    has_deferred: bool  # Some enqueues were left for a daemon.
    has_retried: bool  # The dependants of some retried jobs have yet to follow.
    pause_ends_in_s: float | None  # until the next pause ends by itself
    last_pause_end: float | None  # It changes whenever one has.


def next_deadlines(
    daemon_id: int, listen_s: float | None, rated: list[str], rated_per_tenant: list[str]
) -> Operation[Deadlines]:
    """With `listen_s`, it also asks producers to send notifications for that long."""
    [row] = yield from call(
        "select due_in_s, slot_in_s, unblocks, stale_in_s, oldest_permits_s, was_listening,"
        " expiry_in_s, has_deferred, has_retried, pause_ends_in_s, last_pause_end"
        " from queued.next_deadlines(%(daemon)s, %(listen)s, %(rated)s::text[],"
        " %(rated_per_tenant)s::text[])",
        daemon=daemon_id,
        listen=listen_s,
        rated=rated,
        rated_per_tenant=rated_per_tenant,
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
        "select job_id, is_forced"
        " from queued.exchange_status(%(ids)s::bigint[], %(updates)s::json)",
        ids=number_array(job_ids),
        updates=json.encode(updates).decode(),
    )
    return {row[0]: row[1] for row in rows}
