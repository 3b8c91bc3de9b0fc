"""Finds the job that the calling code belongs to, in whichever thread it runs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from queued import integrations
from queued.model.calling_job import CallingJob
from queued.worker.context.execution import Execution, current_execution, executor_execution
from queued.worker.context.job_context import JobContext

#: A worker puts `RunningJob.find` here, which also knows the threads of a sync job.
find_execution: Callable[[], Execution | None] = current_execution.get


def current_job() -> JobContext | None:
    """The running job's context, in any handler or task. Outside one it is None."""
    execution = find_execution()
    return execution.job() if execution and execution.daemon else None


integrations.find_job = current_job


class RunningJob:
    """A sync worker runs one job at a time, so all its threads belong to that job."""

    def __init__(self) -> None:
        self.sync_execution: Execution | None = None

    def find(self) -> Execution | None:
        return current_execution.get() or executor_execution.get() or self.sync_execution

    def for_clients(self) -> CallingJob:
        if (execution := self.find()) is None or execution.daemon is None:
            return CallingJob()
        job = execution.job()
        steps = job.step_state
        shares_queue = partial(steps.store.shares_queue, steps.batch)
        return CallingJob(job.id, job.inherited_options, steps.check_running, shares_queue)
