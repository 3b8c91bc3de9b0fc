"""Answers what a running job asks about its steps and children, for a daemon or an inline drain."""

from __future__ import annotations

from collections.abc import Mapping

from queued.config.settings import Handler
from queued.protocol import control
from queued.store.driver.statement import Operation
from queued.store.queue import jobs, steps
from queued.store.queue.selection import Selection

Read = control.LoadSteps | control.LoadChildren | control.ReadJobs


def read(request: Read) -> Operation[control.Answer]:
    """Answers a request that changes nothing."""
    match request:
        case control.LoadSteps(job_id, after):
            return control.StepsLoaded(*(yield from steps.load_page(job_id, after)))
        case control.LoadChildren(job_id, name, skipped):
            return control.ChildrenLoaded(*(yield from steps.children_page(job_id, name, skipped)))
        case control.ReadJobs(ids):
            found = yield from jobs.find(Selection(ids=ids), len(ids), diagnostics=True)
            return control.JobsRead([job.to_dict() for job in found])


def start_children(request: control.StartChildren, claim: int) -> Operation[control.Answer]:
    write = steps.NewSteps(request.job_id, claim, request.steps)
    are_stored = yield from steps.start_children(write, request.children, request.is_cleaning_up)
    return control.ChildrenStarted(are_stored)


def stored(job_id: int, written: steps.Written | None) -> control.Answer:
    """The answer to StoreSteps."""
    if written is None:
        raise steps.job_lost(job_id)
    return control.StepsStored(*written)


def compare_queues(
    request: control.CompareQueues, queue: str, handlers: Mapping[str, Handler]
) -> control.QueuesCompared:
    homes = {name: handler.queue for name, handler in handlers.items()}
    return control.QueuesCompared(
        any((named or homes.get(name)) == queue for name, named in request.lines)
    )
