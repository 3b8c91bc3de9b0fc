"""Runs batches of sync jobs and commands, one job at a time."""

from __future__ import annotations

import os
import signal
from contextlib import suppress
from contextvars import copy_context
from os import fchdir
from signal import alarm

from queued import integrations
from queued.protocol.messages import RunBatch
from queued.worker.running.batches import BatchRun, Worker
from queued.worker.running.directories import current_directory
from queued.worker.running.execute import execute, run_blocking


class SyncRunner:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._runs_commands = worker.program is not None
        self._directory = current_directory()
        self._terminated = False
        signal.signal(signal.SIGTERM, self._on_sigterm)

    def run(self, order: RunBatch) -> None:
        try:  # Returning to a descriptor after each job costs half as much as following the path.
            directory_fd = os.open(self._directory, os.O_PATH)
        except OSError:
            directory_fd = os.open(".", os.O_PATH)
        self._run_jobs(BatchRun(self._worker, order), directory_fd)
        with suppress(OSError):  # A handler may have closed it.
            os.close(directory_fd)

    def _run_jobs(self, batch: BatchRun, directory_fd: int) -> None:
        capture, daemon = self._worker.capture, self._worker.daemon
        report, running_job = batch.report, capture.running_job
        for handler, execution in batch:
            running_job.sync_execution = execution
            outcome = copy_context().run(run_blocking, execute(handler, execution, daemon))
            running_job.sync_execution = None
            if self._terminated:
                capture.flush(execution)
                _die_of_sigterm()
            # The next job must not inherit this one's alarm or working directory.
            alarm(0)
            try:  # noqa: SIM105 (`suppress` would cost more than the call)
                fchdir(directory_fd)
            except OSError:
                pass
            report(execution, outcome)

    def _on_sigterm(self, *_: object) -> None:
        self._terminated = True
        if self._worker.capture.running_job.sync_execution is None:
            _die_of_sigterm()
        elif not self._runs_commands:  # A command gets its own SIGTERM, and we wait for it.
            raise SystemExit("terminated")  # The handler's `finally` blocks then run.


def _die_of_sigterm() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    integrations.flush()
    signal.raise_signal(signal.SIGTERM)
