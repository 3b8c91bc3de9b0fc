"""Loads the application, and starts a process as Celery starts one of its workers."""

from __future__ import annotations

import atexit
import logging
import os
import socket
from functools import cache
from typing import Any

from celery import signals
from celery.app import trace
from celery.app.utils import find_app
from celery.concurrency.solo import TaskPool
from celery.utils.imports import import_from_cwd, symbol_by_name

from queued.celery.database import client_for, leave_note
from queued.protocol import DAEMON_MARKER

APP_VARIABLE = "QUEUED_CELERY_APP"
HOSTNAME = f"queued@{socket.gethostname()}"


class _Worker:
    """The sender of a worker's signals."""

    hostname = HOSTNAME
    pool_cls = TaskPool
    concurrency = 1

    def __init__(self, app: Any) -> None:
        self.app = app


@cache
def load(path: str) -> Any:
    """The application, with all of its tasks imported."""
    # For a missing attribute, `find_app` would report that there is no module "proj:app".
    app = symbol_by_name(path, imp=import_from_cwd) if ":" in path else find_app(path)
    app.set_current()
    app.set_default()
    app.loader.init_worker()
    app.finalize()
    return app


@cache
def start(app: Any, _pid: int) -> None:
    """Sends a worker's signals, once in each process that runs tasks."""
    worker = _Worker(app)
    signals.celeryd_init.send(HOSTNAME, instance=worker, conf=app.conf, options={})
    _set_up_logging(app)
    signals.worker_init.send(worker)
    signals.celeryd_after_setup.send(HOSTNAME, instance=worker, conf=app.conf)
    trace.setup_worker_optimizations(app, HOSTNAME)
    app.loader.init_worker_process()
    for name, task in app.tasks.items():
        task.__trace__ = trace.build_tracer(name, task, app.loader, HOSTNAME, app=app)
    signals.worker_process_init.send(None)
    atexit.register(_stop, worker)
    if signals.worker_ready.receivers and _is_first_of_its_daemon(app):
        signals.worker_ready.send(worker)


def _set_up_logging(app: Any) -> None:
    # A job's outcome already says what Celery logs for each success.
    logging.getLogger("celery.app.trace").setLevel(logging.WARNING)
    settings = {"loglevel": logging.INFO, "logfile": None, "colorize": False}
    settings["format"] = app.conf.worker_log_format
    if not signals.setup_logging.send(None, **settings):
        signals.after_setup_logger.send(None, logger=logging.getLogger(), **settings)
        task_logger = logging.getLogger("celery.task")
        signals.after_setup_task_logger.send(None, logger=task_logger, **settings)


def _is_first_of_its_daemon(app: Any) -> bool:
    key = f"celery-ready-{HOSTNAME}-{os.environ.get(DAEMON_MARKER)}"
    return leave_note(client_for(app.conf.broker_transport_options), key)


def _stop(worker: Any) -> None:
    signals.worker_process_shutdown.send(None, pid=os.getpid(), exitcode=0)
    signals.worker_shutdown.send(worker)
