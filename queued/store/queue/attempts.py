"""Stores how attempts have ended."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, repeat
from operator import itemgetter
from typing import NamedTuple

from msgspec import Struct
from msgspec.json import encode

from queued import lifecycle
from queued.outcome import Kind, Outcome
from queued.store.driver.statement import Operation, call, number_array


class Completions(NamedTuple):
    """Jobs of one claim that have completed with no message. The lists run side by side."""

    claim: int
    ids: list[int]
    durations_ns: list[int]
    results: list[str | None]


def complete(batches: Sequence[Completions]) -> Operation[tuple[set[int], bool]]:
    """Returns the jobs that were not stored, and whether other jobs were waiting for any."""
    rows = chain.from_iterable(
        zip(b.ids, repeat(b.claim), b.durations_ns, b.results) for b in batches
    )
    ids, claims, durations_ns, results = zip(*sorted(rows, key=itemgetter(0)), strict=True)
    if len(set(ids)) < len(ids):  # A job is here twice if it was lost and claimed again.
        return set(ids), False
    [[refused, unblocks]] = yield from call(
        "select * from queued.complete(%(ids)s::bigint[], %(claims)s::bigint[],"
        " array(select unnest(%(durations)s::float8[]) / 1e6)::real[],"
        " string_to_array(%(results)s::text, chr(10), '')::json[])",
        ids=number_array(ids),
        claims=number_array(claims),
        durations=number_array(durations_ns),
        results="\n".join([result or "" for result in results]) if any(results) else None,
    )
    return set(refused), unblocks


class AttemptResult(Struct, omit_defaults=True):
    """How a claim of a job ends, as the daemon has decided it."""

    id: int
    claim: int
    state: str
    refund: bool  # The attempt is not counted.
    isolate: bool
    outcome: str | None = None  # None for a job that never started
    delay_s: float | None = None
    duration_ms: float | None = None
    message: str | None = None
    result: str | None = None
    error: str | None = None
    diagnostics: str | None = None
    phase: str | None = None
    percent: float | None = None

    @classmethod
    def of(
        cls, job_id: int, claim: int, rules: lifecycle.Rules, outcome: Outcome, ms: float | None
    ) -> AttemptResult:
        transition = lifecycle.decide(rules, outcome)
        return cls(
            id=job_id,
            claim=claim,
            state=transition.state.value,
            refund=transition.refund,
            isolate=transition.isolate,
            outcome=None if outcome.kind is Kind.UNSTARTED else outcome.kind.value,
            delay_s=transition.delay_s,
            duration_ms=ms,
            message=transition.message,
            result=outcome.result,
            error=outcome.error,
            diagnostics=outcome.diagnostics or outcome.error,
        )


def record(results: Sequence[AttemptResult]) -> Operation[dict[int, str]]:
    """For each job, which may appear once: its new state, "busy", "stored" or "refused"."""
    rows = yield from call(
        "select job_id, answer from queued.settle(%(results)s::json)",
        results=encode(sorted(results, key=lambda result: result.id)).decode(),
    )
    return {row[0]: row[1] for row in rows}
