"""Keeps the steps of a job that must change nothing: in `call`, `replay` and tests."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from queued.errors import InvalidValue
from queued.model.job import Job
from queued.model.results import value_of
from queued.protocol.history import History, KnownChild
from queued.protocol.steps import SIGNAL, Child, NewChildren, Step, Stored

# It gets the step's name, and each child's id, handler, payload and options.
OnChildren = Callable[[str, list[tuple[int, str, str, dict[str, str]]]], None]


class MemoryStepStore:
    """It runs no child, and answers each wait from the history that it is given."""

    is_durable = False
    skips_sleeps = False

    def __init__(self, history: History, new_ids: Iterator[int], on_children: OnChildren) -> None:
        self.new_ids = new_ids
        self.added: list[Step] = []
        self.children_of = {name: list(each) for name, each in history.children.items()}
        self.mistake: InvalidValue | None = None  # The history does not fit the handler.
        self._history = history
        self._on_children = on_children

    def load(self, job_id: int) -> list[Step]:
        return list(self._history.steps)

    def store(self, batch: int, job_id: int, steps: Sequence[Step]) -> Stored:
        step = self._settled(steps[-1]) if steps[-1].kind == SIGNAL else steps[-1]
        self.added += [*steps[:-1], step]
        return Stored(step)

    def _settled(self, step: Step) -> Step:
        if (data := self._history.signals.get(step.name)) is not None:
            return step._replace(result=data)
        is_late = step.name in self._history.signals
        if step.sleep_s is None:
            if is_late:
                raise self._refusal(f"The wait for {step.name!r} has no timeout that could end.")
        elif is_late or step.sleep_s <= 0:
            return step._replace(error="timeout")
        return step

    def start_children(
        self,
        batch: int,
        job_id: int,
        steps: Sequence[Step],
        children: Sequence[NewChildren],
        is_cleaning_up: bool,
    ) -> bool:
        started = [
            (next(self.new_ids), handler, payload, options)
            for handler, options, payloads in children
            for payload in payloads
        ]
        self.added += steps
        self.children_of[steps[-1].name] = [
            KnownChild(child_id, fields={"name": handler}, payload=payload)
            for child_id, handler, payload, _ in started
        ]
        self._on_children(steps[-1].name, started)
        return True

    def children(self, job_id: int, name: str) -> tuple[list[Child], bool]:
        known = self.children_of[name]
        if (endings := self._history.endings.get(name)) is not None:
            if len(endings) != len(known):
                raise self._refusal(
                    f"Give one result for each child of the step {name!r}: it has {len(known):,}, "
                    f"and got {len(endings):,}."
                )
            known[:] = map(KnownChild.ended, known, endings)
        return [Child(child.id, child.state, child.result) for child in known], False

    def jobs(self, ids: Sequence[int]) -> list[dict[str, Any]]:
        wanted = set(ids)
        kept = {job["id"]: job for job in self._history.jobs}
        for children in self.children_of.values():
            kept |= {c.id: _as_job(c) for c in children if c.id in wanted and c.fields}
        return [kept[job_id] for job_id in ids if job_id in kept]

    def shares_queue(self, batch: int, lines: Sequence[tuple[str, str | None]]) -> bool:
        return False

    def _refusal(self, problem: str) -> InvalidValue:
        self.mistake = InvalidValue(problem)
        return self.mistake


def _as_job(child: KnownChild) -> dict[str, Any]:
    blank = Job.deleted(child.id, "").to_dict()
    return {**blank, "state": child.state, "payload": value_of(child.payload), **child.fields}
