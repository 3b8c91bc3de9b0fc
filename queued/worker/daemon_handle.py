"""How a job in a real worker reaches its daemon."""

from __future__ import annotations

import os
import time
from typing import Any

from queued import errors
from queued.errors import CommitUnknown, QueuedError
from queued.protocol.messages import JobProgressed
from queued.worker.channel import Channel

_ENQUEUE_TIMEOUT_S = 300
_CANCEL_CHECK_INTERVAL_S = 0.02


class PipeDaemonHandle:
    def __init__(self, folder: str, channel: Channel) -> None:
        self._folder = folder
        self._channel = channel
        self._cancel_files: dict[int, bool] = {}
        self._cancel_files_expire_at = 0.0

    def cancel_file(self, job_id: int) -> str:
        return f"{self._folder}/cancel-{job_id}"

    def is_cancel_requested(self, job_id: int) -> bool:
        """Handlers ask in tight loops, so an answer is kept for a moment."""
        if (now := time.monotonic()) >= self._cancel_files_expire_at:
            self._cancel_files, self._cancel_files_expire_at = {}, now + _CANCEL_CHECK_INTERVAL_S
        if (exists := self._cancel_files.get(job_id)) is None:
            exists = self._cancel_files[job_id] = os.path.exists(self.cancel_file(job_id))
        return exists

    def report_progress(self, progress: JobProgressed) -> None:
        self._channel.send(progress)

    def enqueue(
        self, name: str, payloads: list[str], options: dict[str, Any], from_job: int
    ) -> list[int]:
        # Most workers never enqueue, and these imports would slow the start of each.
        from pathlib import Path

        from queued.options import as_text
        from queued.protocol import control

        request = {
            "enqueue": name,
            "payloads": payloads,
            "options": as_text(options),
            "job": from_job,
        }
        try:
            answer = control.ask(Path(self._folder, control.SOCKET), request, _ENQUEUE_TIMEOUT_S)
        except QueuedError:
            raise CommitUnknown(
                "The daemon did not answer. The job may have been stored."
            ) from None
        if answer is None:
            raise QueuedError("The daemon is not listening, so the job was not stored.")
        if "error" in answer:
            raise getattr(errors, answer["type"], QueuedError)(answer["error"])
        return list(answer["ids"])
