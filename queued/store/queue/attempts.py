"""Stores how attempts have ended."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.json import encode

from queued.model import lifecycle
from queued.model.outcome import Kind, Outcome
from queued.store.driver.statement import Operation, call, number_array
from queued.store.queue.maintenance import Unblocked


class Completions(NamedTuple):
    """Jobs of one claim that have completed with no message. The lists run side by side."""

    claim: int
    ids: list[int]
    durations_ns: list[int]
    results: list[str | None]


class Completed(NamedTuple):
    all_stored: bool
    unblocked: Unblocked

    @classmethod
    def of(cls, row: Sequence[Any]) -> Completed:
        return cls(row[0], Unblocked(*row[1:]))


COMPLETE_COLUMNS = "all_stored, unblocked, released, cancelled"
COMPLETE_CALL = (
    "queued.complete(%(ids)s::bigint[], %(claims)s::bigint[], %(tokens)s::bigint[],"
    " %(durations)s::bigint[], string_to_array(%(results)s::text, chr(10), ''))"
)


def complete(batches: Sequence[Completions]) -> Operation[Completed]:
    sql = f"select {COMPLETE_COLUMNS} from {COMPLETE_CALL}"
    [row] = yield from call(sql, **complete_parameters(batches))
    return Completed.of(row)


def complete_parameters(batches: Sequence[Completions]) -> dict[str, str]:
    results = ""
    if any(any(batch.results) for batch in batches):
        results = "\n".join([result or "" for batch in batches for result in batch.results])
    return {
        "ids": number_array(list(chain.from_iterable(batch.ids for batch in batches))),
        "claims": "{" + "".join(f"{batch.claim}," * len(batch.ids) for batch in batches)[:-1] + "}",
        "tokens": number_array(list({batch.claim for batch in batches})),
        "durations": number_array(
            list(chain.from_iterable(batch.durations_ns for batch in batches))
        ),
        "results": results,
    }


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
    waits_for: str | None = None  # the step that has suspended it
    pause: bool = False  # Other jobs wait for the delay too.
    failed_step: str | None = None
    failed_step_ms: float | None = None
    # The store fails a cancelled job with these words if nobody had asked for the cancellation.
    unasked_message: str | None = None
    unasked_error: str | None = None

    @classmethod
    def of(
        cls, job_id: int, claim: int, rules: lifecycle.Rules, outcome: Outcome, ms: float | None
    ) -> AttemptResult:
        transition = lifecycle.decide(rules, outcome)
        unasked = lifecycle.UNREQUESTED_CANCELLATION if outcome.kind is Kind.CANCELLED else None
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
            waits_for=outcome.waits_for,
            pause=outcome.pause,
            failed_step=outcome.failed_step,
            failed_step_ms=outcome.failed_step_ms,
            unasked_message=unasked.message if unasked else None,
            unasked_error=unasked.error if unasked else None,
        )


def record(results: Sequence[AttemptResult]) -> Operation[dict[int, str]]:
    """For each job, which may appear once: its new state, "busy", "stored" or "refused"."""
    rows = yield from call(
        "select job_id, answer from queued.record_attempts(%(results)s::json)",
        results=encode(results).decode(),
    )
    return {row[0]: row[1] for row in rows}
