"""Converts between the `steps`, `signals` and `children` of `run_handler` and a job's history."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import reduce
from operator import or_
from types import GenericAlias
from typing import Any

from queued.errors import ConfigError, InvalidValue, WaitTimeout
from queued.model import lifecycle
from queued.model.results import value_of
from queued.model.values import encode
from queued.protocol.history import Ending, History, KnownChild
from queued.protocol.steps import CALL, SLEEP, Step
from queued.worker import responses
from queued.worker.context import handled_errors
from queued.worker.running.memory_steps import MemoryStepStore

_ONLY_ATTEMPT = lifecycle.Rules(1, 1, at_most_once=False, isolated=False)


@dataclass(frozen=True)
class StoredWait:
    """Stands in `Run.steps` for a signal or a call of children, so that a run can be resumed."""

    step: Step
    children: Sequence[KnownChild]


def history_of(
    steps: Mapping[str, object], signals: Mapping[str, object], children: Mapping[str, object]
) -> History:
    return History(
        [_step(number, *each) for number, each in enumerate(steps.items())],
        {name: _signal(name, data) for name, data in signals.items()},
        {name: each.children for name, each in steps.items() if isinstance(each, StoredWait)},
        endings={name: _endings(name, results) for name, results in children.items()},
    )


def steps_after(earlier: Mapping[str, object], store: MemoryStepStore) -> dict[str, Any]:
    """All steps that are stored by now, in the form that `history_of` takes."""
    waits = [each.step for each in earlier.values() if isinstance(each, StoredWait)]
    return {**earlier, **{step.name: _as_given(step, store) for step in [*waits, *store.added]}}


def _step(number: int, name: str, value: object) -> Step:
    if isinstance(value, StoredWait):
        return value.step._replace(number=number, name=name)
    if isinstance(value, timedelta):
        return Step(number, name, sleep_s=0, kind=SLEEP)  # A sleep that is given is over.
    if isinstance(value, Exception):
        return Step(number, name, None, error=handled_errors.dump(value))
    return Step(number, name, encode(value, "steps"))


def _as_given(step: Step, store: MemoryStepStore) -> Any:
    if step.kind == SLEEP:
        return timedelta(seconds=step.sleep_s or 0)
    if step.kind == CALL:
        return handled_errors.load(step.error) if step.error else value_of(step.result)
    return StoredWait(step, store.children_of.get(step.name, ()))


def _signal(name: str, data: object) -> str | None:
    if data is WaitTimeout or isinstance(data, WaitTimeout):
        return None
    return encode(data, f"signals[{name!r}]")


def _endings(name: str, results: object) -> list[Ending]:
    if not isinstance(results, list | tuple):
        raise InvalidValue(
            f"children[{name!r}] must be a list with a result for each child, also for one child.",
            "children",
        )
    return list(map(_ending, results))


def _ending(result: object) -> Ending:
    if isinstance(result, type) and issubclass(result, Exception):
        result = result()
    if isinstance(result, Exception):
        outcome = responses.raised(result)
        end = lifecycle.decide(_ONLY_ATTEMPT, outcome)
        if not end.state.final:
            raise InvalidValue("A child cannot end with a wait. Leave its step out.", "children")
        return Ending(end.state.value, None, end.message, outcome.error)
    with suppress(InvalidValue):
        return Ending("completed", encode(result, "children"))
    from queued.tasks.conversion import step_converter  # It may be a task's, such as a dataclass.

    try:
        return Ending("completed", step_converter(_type_of(result), {}).encode_result(result))
    except (InvalidValue, ConfigError):
        raise InvalidValue(
            f"A child cannot return {result!r:.200}. Give its result as a JSON value.", "children"
        ) from None


def _type_of(value: object) -> Any:
    """The annotation that a task which returns this value would have."""
    if isinstance(value, dict) and value:
        return GenericAlias(dict, (_union_of(value), _union_of(value.values())))
    if type(value) is tuple:
        return GenericAlias(tuple, tuple(map(_type_of, value)))
    if isinstance(value, list | set | frozenset) and value:
        return GenericAlias(type(value), _union_of(value))
    return type(value)


def _union_of(values: Iterable[object]) -> Any:
    return reduce(or_, map(_type_of, values))
