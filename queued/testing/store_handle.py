"""Stands in for the daemon of a job that is drained inline."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from queued.client import Client, calls
from queued.model.calling_job import EnqueueKey
from queued.model.options import as_text
from queued.protocol.cancel_file import cancel_file_in
from queued.protocol.messages import JobProgressed
from queued.protocol.steps import Step
from queued.store.queue import claims, steps
from queued.supervisor.claimed import ClaimedJob, Progress


class _DatabaseStepStore:
    is_durable = True
    skips_sleeps = False

    def __init__(self, client: Client, token: int) -> None:
        self._perform = client.session.perform
        self._token = token

    def load(self, job_id: int) -> list[Step]:
        return self._perform(steps.load(job_id))

    def store(self, batch: int, job_id: int, step: Step) -> None:
        if not all(self._perform(steps.store([steps.NewStep(job_id, self._token, step)]))):
            raise steps.job_lost(job_id)


class StoreHandle:
    """Answers what a job asks of its daemon straight from the database."""

    def __init__(self, client: Client, job: ClaimedJob, folder: Path) -> None:
        self._client = client
        self._job = job
        self._folder = folder
        self.progress = Progress()
        self.steps = _DatabaseStepStore(client, job.token)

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

    def enqueue(
        self,
        name: str,
        payloads: list[str],
        options: dict[str, Any],
        from_job: int,
        once: EnqueueKey | None,
    ) -> list[int]:
        submit = calls.submit_text(
            self._client, name, payloads, as_text(options), from_job, once=once
        )
        return self._client.session.perform(submit)
