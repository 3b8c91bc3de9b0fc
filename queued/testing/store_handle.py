"""Stands in for the daemon of a job that is drained inline."""

from __future__ import annotations

from pathlib import Path
from typing import Any, cast

from queued.client import Client, enqueueing
from queued.config.settings import Config
from queued.model.calling_job import EnqueueKey
from queued.model.options import as_text
from queued.protocol import control
from queued.protocol.cancel_file import cancel_file_in
from queued.protocol.messages import JobProgressed, TimeoutSet
from queued.store.queue import claims, steps
from queued.supervisor import step_requests
from queued.supervisor.claimed import ClaimedJob, Progress
from queued.worker.context.step_store import DaemonStepStore


class StoreHandle:
    """Answers what a job asks of its daemon straight from the database."""

    def __init__(self, client: Client, job: ClaimedJob, folder: Path, config: Config) -> None:
        self._config = config
        self._client = client
        self._job = job
        self._folder = folder
        self.progress = Progress()
        self.steps = DaemonStepStore(self._answer)

    def _answer(self, request: control.Request) -> control.Answer:
        perform, token = self._client.session.perform, self._job.token
        if isinstance(request, control.StoreSteps):
            [written] = perform(steps.store([steps.NewSteps(request.job_id, token, request.steps)]))
            return step_requests.stored(request.job_id, written)
        if isinstance(request, control.StartChildren):
            return perform(step_requests.start_children(request, token))
        if isinstance(request, control.CompareQueues):
            return step_requests.compare_queues(request, self._job.queue, self._config.handlers)
        return perform(step_requests.read(cast(step_requests.Read, request)))

    def cancel_file(self, job_id: int) -> str:
        return cancel_file_in(self._folder, job_id)

    def is_cancel_requested(self, job_id: int) -> bool:
        status = claims.StatusUpdate(job_id, self._job.token, True, None, *self.progress)
        if requested := self._client.session.perform(claims.exchange_status([job_id], [status])):
            Path(self.cancel_file(job_id)).touch()
        return bool(requested)

    def report_progress(self, progress: JobProgressed) -> None:
        self.progress = Progress(progress.phase, progress.percent)
        self.is_cancel_requested(self._job.record.id)  # The same statement stores the progress.

    def set_timeout(self, timeout: TimeoutSet) -> None:
        """Only a supervisor enforces timeouts."""

    def enqueue(
        self,
        name: str,
        payloads: list[str],
        options: dict[str, Any],
        from_job: int,
        once: EnqueueKey | None,
    ) -> list[int]:
        submit = enqueueing.submit_text(
            self._client, name, payloads, as_text(options), from_job, once=once
        )
        return self._client.session.perform(submit)
