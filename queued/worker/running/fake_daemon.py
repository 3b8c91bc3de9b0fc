"""Stands in for the daemon of a job that must change nothing: in `call`, `replay` and tests."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from queued.model.calling_job import EnqueueKey
from queued.protocol.cancel_file import cancel_file_in
from queued.protocol.messages import JobProgressed, TimeoutSet
from queued.worker.running.memory_steps import MemoryStepStore


@dataclass
class FakeDaemon:
    """Passes what the job asks for to two callbacks, and keeps its steps in memory."""

    steps: MemoryStepStore
    on_progress: Callable[[str | None, float | None], None]  # the phase and the percent
    on_enqueue: Callable[[int, str, str, dict[str, Any]], None]  # id, handler, payload, options
    folder: str = "/nonexistent"
    cancel_at: float | None = None  # Cancellation is requested at this percent of progress.
    _percent: float = field(default=0, init=False)

    def cancel_file(self, job_id: int) -> str:
        return cancel_file_in(self.folder, job_id)

    def is_cancel_requested(self, job_id: int) -> bool:
        return self.cancel_at is not None and self._percent >= self.cancel_at

    def report_progress(self, progress: JobProgressed) -> None:
        self._percent = progress.percent or 0
        self.on_progress(progress.phase, progress.percent)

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
        ids = []
        for payload in payloads:
            ids.append(next(self.steps.new_ids))
            self.on_enqueue(ids[-1], name, payload, options)
        return ids
