"""How a job in a real worker reaches its daemon."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING, Any, cast

from queued.errors import CommitUnknown, DatabaseUnavailable, InvalidValue, QueuedError
from queued.model.calling_job import EnqueueKey
from queued.protocol.cancel_file import cancel_file_in
from queued.protocol.messages import JobProgressed, TimeoutSet
from queued.worker.context.step_store import DaemonStepStore
from queued.worker.output.channel import Channel

if TYPE_CHECKING:
    from queued.protocol.control import Answer, Connection, Request

_RETRY_INTERVAL_S = 0.2
_ENQUEUE_TIMEOUT_S = 300
_CANCEL_CHECK_INTERVAL_S = 0.02


class PipeDaemonHandle:
    def __init__(self, folder: str, channel: Channel) -> None:
        self._folder = folder
        self._channel = channel
        self._connections = _Connections(folder)
        self.steps = DaemonStepStore(self._connections.ask)
        self._cancel_files: dict[int, bool] = {}
        self._cancel_files_expire_at = 0.0

    def cancel_file(self, job_id: int) -> str:
        return cancel_file_in(self._folder, job_id)

    def is_cancel_requested(self, job_id: int) -> bool:
        """Handlers ask in tight loops, so an answer is kept for a moment."""
        if (now := time.monotonic()) >= self._cancel_files_expire_at:
            self._cancel_files, self._cancel_files_expire_at = {}, now + _CANCEL_CHECK_INTERVAL_S
        if (exists := self._cancel_files.get(job_id)) is None:
            exists = self._cancel_files[job_id] = os.path.exists(self.cancel_file(job_id))
        return exists

    def report_progress(self, progress: JobProgressed) -> None:
        self._channel.send(progress)

    def set_timeout(self, timeout: TimeoutSet) -> None:
        self._channel.send(timeout)

    def enqueue(
        self,
        name: str,
        payloads: list[str],
        options: dict[str, Any],
        from_job: int,
        once: EnqueueKey | None,
    ) -> list[int]:
        # Most workers never enqueue, and these imports would slow the start of each.
        from pathlib import Path

        from queued.model.options import as_text
        from queued.protocol import control

        request = control.Enqueue(name, payloads, as_text(options), from_job, once)
        if once:  # A step's enqueue is safe to repeat.
            return cast(control.Enqueued, self._connections.ask(request)).ids
        path = Path(self._folder, control.SOCKET)
        try:
            answer = control.exchange(path, request, _ENQUEUE_TIMEOUT_S)
        except QueuedError:
            raise CommitUnknown(
                "The daemon did not answer. The job may have been stored."
            ) from None
        if answer is None:
            raise QueuedError("The daemon is not listening, so the job was not stored.")
        return cast(control.Enqueued, _checked(answer)).ids


class _Connections:
    """Open connections to the daemon: one for each step that has been under way at once."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._idle: dict[int, list[Connection]] = {}  # by process, since a handler may fork

    def ask(self, request: Request) -> Answer:
        """For requests that are safe to repeat. It waits for as long as the database is away."""
        deadline = time.monotonic() + _ENQUEUE_TIMEOUT_S
        while True:
            try:
                return _checked(self._ask_once(request))
            except (DatabaseUnavailable, CommitUnknown):
                pass
            except InvalidValue:
                raise
            except (OSError, ValueError) as error:  # The daemon makes a deleted socket again.
                if time.monotonic() > deadline:
                    raise QueuedError(f"The daemon did not answer a step: {error}") from None
            time.sleep(_RETRY_INTERVAL_S)

    def _ask_once(self, request: Request) -> Answer:
        idle = self._idle.setdefault(os.getpid(), [])
        try:
            connection = idle.pop()
        except IndexError:
            connection = self._connect()
        try:
            answer = connection.ask(request)
        except BaseException:  # Its answer may still come, and must not be taken for the next.
            connection.close()
            raise
        idle.append(connection)
        return answer

    def _connect(self) -> Connection:
        from pathlib import Path  # Most workers have no steps, and start sooner without these.

        from queued.protocol import control

        return control.Connection(Path(self._folder, control.SOCKET))


def _checked(answer: Answer) -> Answer:
    from queued.protocol.control import Refused

    if isinstance(answer, Refused):
        raise answer.error()
    return answer
