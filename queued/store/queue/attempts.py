"""Stores how attempts have ended."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from msgspec import Struct
from msgspec.json import encode

from queued import lifecycle
from queued.outcome import Kind, Outcome
from queued.store.driver.statement import Operation, call


class Completions(NamedTuple):
    """Jobs of one claim that have completed with no message. The lists run side by side."""

    claim: int
    ids: list[int]
    durations_ns: list[int]
    results: list[str | None]


def complete(batches: Sequence[Completions]) -> Operation[tuple[set[int], bool]]:
    """Returns the jobs that were not stored, and whether other jobs were waiting for any."""
    ids = list(chain.from_iterable(batch.ids for batch in batches))
    results = None
    if any(any(batch.results) for batch in batches):
        results = "\n".join([result or "" for batch in batches for result in batch.results])
    [[refused, unblocks]] = yield from call(
        "select refused, unblocks from queued.complete(%(ids)s::bigint[], %(claims)s::bigint[],"
        " %(tokens)s::bigint[], %(durations)s::bigint[],"
        " string_to_array(%(results)s::text, chr(10), ''))",
        ids=_array(ids),
        claims="{" + "".join(f"{batch.claim}," * len(batch.ids) for batch in batches)[:-1] + "}",
        tokens=_array(list({batch.claim for batch in batches})),
        durations=_array(list(chain.from_iterable(batch.durations_ns for batch in batches))),
        results=results,
    )
    return set(refused), unblocks


def _array(numbers: list[int]) -> str:
    return "{" + encode(numbers).decode()[1:-1] + "}"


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
        "select job_id, answer from queued.record_attempts(%(results)s::json)",
        results=encode(results).decode(),
    )
    return {row[0]: row[1] for row in rows}
