"""What a program is told of its job's earlier attempts."""

from __future__ import annotations

from typing import Any, NamedTuple

from queued.model.results import value_of
from queued.protocol.steps import SIGNAL, SLEEP
from queued.worker.context.job_context import JobContext


class History(NamedTuple):
    steps: dict[str, Any]  # the data of finished steps and sleeps, and of signals that have come
    timed_out: list[str]  # the signals that did not come in time


def history_of(job: JobContext) -> History:
    """A program cannot ask when it reaches a wait, so this first finds out which waits are over."""
    state, found = job.step_state, History({}, [])
    for name, step in list(state.earlier().items()):
        if step.kind == SIGNAL and step.result is None and step.error is None:
            step = state.earlier()[name] = state.store.store(state.batch, job.id, [step]).step
        if step.kind == SIGNAL and step.error:
            found.timed_out.append(name)
        elif step.has_value and not (step.kind == SLEEP and (step.sleep_s or 0) > 0):
            found.steps[name] = value_of(step.result)
    return found
