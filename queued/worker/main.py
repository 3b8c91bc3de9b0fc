"""A worker's life: load the handlers, report that, and run batches until the orders end."""

from __future__ import annotations

import faulthandler
import json
import os
import signal
import sys
from importlib import import_module
from typing import TYPE_CHECKING

from queued import integrations
from queued.model import calling_job
from queued.protocol.messages import Load, Loaded, RunBatch
from queued.protocol.shared_state import SharedState
from queued.protocol.template import Descriptors
from queued.system import processes
from queued.worker.context import running_job
from queued.worker.loading import loader
from queued.worker.loading.code_versions import CodeVersions
from queued.worker.output.capture import Capture
from queued.worker.output.channel import Channel, exit_with_children
from queued.worker.output.daemon_handle import PipeDaemonHandle
from queued.worker.running.batches import Worker
from queued.worker.running.sync_runner import SyncRunner

if TYPE_CHECKING:
    from queued.worker.running.template import Template

_PARENT_DIED = signal.SIGRTMIN + 5


def main(shared_fd: str, orders_fd: str, reports_fd: str, template_fd: str | None = None) -> None:
    """With `template_fd`, this process only loads, and each of its forks does the rest."""
    bind_to_supervisor()
    faulthandler.enable(2)  # A segfault's traceback then ends up in the job's diagnostics.
    del sys.argv[1:]
    own = Descriptors(int(shared_fd), int(orders_fd), int(reports_fd), stdout=1, stderr=2)
    os.set_inheritable(own.shared, False)
    template = _template(int(template_fd), own) if template_fd else None
    channel = Channel(own.orders, own.reports)
    capture = Capture(channel)
    capture.redirect_streams()
    calling_job.find = capture.running_job.for_clients
    running_job.find_execution = capture.running_job.find
    integrations.enter_worker()
    if (orders := channel.wait_for_orders()) is None:
        return
    [load] = orders
    assert isinstance(load, Load)
    versions = CodeVersions(load.import_path)
    handlers, problems = loader.load_handlers(load, capture.write)
    capture.redirect_logging()
    capture.flush(None)
    if template and not problems and (problem := template.problem()):
        handlers, problems = {}, dict.fromkeys(handlers, problem)
    is_async = {name: handler.is_async for name, handler in handlers.items()}
    loaded = Loaded(is_async, problems, 0, json.dumps(versions.of_imported_files()))
    if template and problems:
        template.decline()
    elif template:
        loaded = _fork_workers(template, channel, loaded)
    shared = SharedState(own.shared)
    os.close(own.shared)
    daemon = PipeDaemonHandle(load.daemon_folder, channel)
    worker = Worker(channel, shared, capture, handlers, daemon)
    channel.send(loaded._replace(resident_bytes=worker.resident_bytes()))
    _serve(worker)
    if worker.program:
        worker.program.close()
    integrations.flush()


def bind_to_supervisor() -> None:
    signal.signal(_PARENT_DIED, exit_with_children)
    processes.adopt_orphans(on_parent_death=_PARENT_DIED)


def _template(control_fd: int, own: Descriptors) -> Template:
    from queued.worker.running.template import Template  # Other workers do not pay for its imports.

    return Template(control_fd, own)


def _fork_workers(template: Template, channel: Channel, loaded: Loaded) -> Loaded:
    """Returns only in a worker, with its report."""
    if any(loaded.is_async.values()):
        import_module("queued.worker.running.async_runner")
    lost_threads = template.fork_workers(channel)
    bind_to_supervisor()
    template.exit_if_orphaned()
    inherited_bytes = processes.resident_bytes(os.getpid())
    return loaded._replace(inherited_bytes=inherited_bytes, lost_threads=lost_threads)


def _serve(worker: Worker) -> None:
    """A worker is sync until its first async batch, and async from then on."""
    runner = SyncRunner(worker)
    while (orders := worker.channel.receive()) is not None:
        if orders and isinstance(orders[0], Load):  # Its template has done the loading.
            del orders[0]
        for order in orders:
            assert isinstance(order, RunBatch)
            if order.is_async:
                # asyncio is slow to import.
                from queued.worker.running.async_runner import AsyncRunner

                return AsyncRunner(worker).serve(orders)
            runner.run(order)
