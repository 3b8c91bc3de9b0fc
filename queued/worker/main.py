"""A worker's life: load the handlers, report that, and run batches until the orders end."""

from __future__ import annotations

import faulthandler
import os
import signal
import sys

from queued import current_job
from queued.protocol.messages import Load, Loaded, RunBatch
from queued.protocol.shared_state import SharedState
from queued.system import processes
from queued.worker import loading
from queued.worker.batches import Worker
from queued.worker.capture import Capture
from queued.worker.channel import Channel, exit_with_children
from queued.worker.code_versions import CodeVersions
from queued.worker.daemon_handle import PipeDaemonHandle
from queued.worker.sync_runner import SyncRunner

_PARENT_DIED = signal.SIGRTMIN + 5


def main(shared_fd: str, orders_fd: str, reports_fd: str) -> None:
    signal.signal(_PARENT_DIED, exit_with_children)
    processes.adopt_orphans(on_parent_death=_PARENT_DIED)
    faulthandler.enable(2)  # A segfault's traceback then ends up in the job's diagnostics.
    del sys.argv[1:]
    shared = SharedState(int(shared_fd))
    os.close(int(shared_fd))
    channel = Channel(int(orders_fd), int(reports_fd))
    capture = Capture(channel)
    capture.redirect_streams()
    current_job.find_id = capture.running_job.find_id
    while (orders := channel.receive()) == []:
        pass
    if orders is None:
        return
    [load] = orders
    assert isinstance(load, Load)
    versions = CodeVersions(load.import_path)
    handlers, problems = loading.load_handlers(load, capture.write)
    capture.redirect_logging()
    capture.flush(None)
    daemon = PipeDaemonHandle(load.daemon_folder, channel)
    worker = Worker(channel, shared, capture, handlers, daemon)
    is_async = {name: handler.is_async for name, handler in handlers.items()}
    code_versions = versions.of_imported_files()
    channel.send(Loaded(is_async, problems, worker.resident_bytes(), code_versions))
    _serve(worker)


def _serve(worker: Worker) -> None:
    """A worker is sync until its first async batch, and async from then on."""
    runner = SyncRunner(worker)
    while (orders := worker.channel.receive()) is not None:
        for order in orders:
            assert isinstance(order, RunBatch)
            if order.is_async:
                from queued.worker.async_runner import AsyncRunner  # asyncio is slow to import.

                return AsyncRunner(worker).serve(orders)
            runner.run(order)
