"""Decides what becomes of a job after an outcome. A cancellation is applied later, by the store."""

from __future__ import annotations

import random
from dataclasses import dataclass

from queued.model.job import State
from queued.model.outcome import Kind, Outcome

_DEFAULT_MESSAGES = {
    Kind.FAILED: "The job failed.",
    Kind.CANCELLED: "The job was cancelled. Work that it had done was not undone.",
    Kind.TIMEOUT: "The job ran past its time limit.",
    Kind.MEMORY: "The job went over its memory limit.",
    Kind.CRASHED: "The job's process ended unexpectedly.",
    Kind.ABANDONED: "The job was interrupted.",
    Kind.INTERRUPTED: "The job was interrupted.",
    Kind.STOPPED: "The job was interrupted.",
}
# What a cancellation becomes if nobody had asked for it. Only the store can tell for certain.
UNREQUESTED_CANCELLATION = Outcome(
    Kind.FAILED,
    _DEFAULT_MESSAGES[Kind.FAILED],
    error="The handler stopped as if cancelled, but nobody had asked it to",
)


@dataclass(frozen=True, slots=True)
class Rules:
    attempt: int
    max_attempts: int
    at_most_once: bool  # the handler has recover = "fail"
    isolated: bool  # An interruption has already gone uncounted once.
    backoff_s: float = 0
    max_backoff_s: float = 0


@dataclass(frozen=True, slots=True)
class Transition:
    state: State
    message: str | None
    refund: bool = False
    isolate: bool = False  # From now on it is neither prefetched nor run in a shared process.
    delay_s: float | None = None  # None keeps its run_at


def decide(rules: Rules, outcome: Outcome) -> Transition:
    kind = outcome.kind
    message = outcome.message or _DEFAULT_MESSAGES.get(kind)
    match kind:
        case Kind.COMPLETED:
            return Transition(State.COMPLETED, message)
        case Kind.CANCELLED:
            return Transition(State.CANCELLED, message)
        case Kind.UNSTARTED:
            return Transition(State.PENDING, None, refund=True)
        case Kind.WAITING:
            return Transition(State.PENDING, message, refund=True, delay_s=outcome.delay_s)
        case Kind.FAILED if not outcome.retry:
            return Transition(State.FAILED, message)
        case Kind.TIMEOUT if outcome.is_final:
            return Transition(State.FAILED, message)
        case Kind.FAILED:
            pass
        case _ if rules.at_most_once or rules.max_attempts == 1:
            return Transition(State.FAILED, message)
        case Kind.STOPPED:
            return Transition(State.PENDING, message, refund=True)
        case Kind.INTERRUPTED if not rules.isolated:
            return Transition(State.PENDING, message, refund=True, isolate=True)

    if rules.attempt >= rules.max_attempts:
        return Transition(State.FAILED, message)
    if kind in (Kind.ABANDONED, Kind.INTERRUPTED):
        return Transition(State.PENDING, message)  # Nothing suggests that waiting would help.
    delay_s = backoff_s(rules) if outcome.delay_s is None else outcome.delay_s
    return Transition(State.PENDING, message, isolate=outcome.isolate, delay_s=delay_s)


def backoff_s(rules: Rules) -> float:
    """Doubles with each attempt. Jitter keeps jobs that failed together from returning together."""
    doubled = rules.backoff_s * 2.0 ** min(rules.attempt - 1, 64)
    jittered = doubled * random.uniform(1, 1.2)
    if jittered <= rules.max_backoff_s:
        return jittered
    return random.uniform(min(doubled, 0.8 * rules.max_backoff_s), rules.max_backoff_s)
