"""Drains a queue in this process, with the daemon's statements and rules and the worker's code."""

from __future__ import annotations

import asyncio
import bdb
import os
import secrets
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, contextmanager, suppress
from contextvars import copy_context
from datetime import datetime, timedelta
from functools import lru_cache
from pathlib import Path

from queued.client import Client
from queued.config.load import load
from queued.config.locate import Database
from queued.config.settings import Config, Handler
from queued.errors import ConfigError
from queued.model.outcome import Kind, Outcome
from queued.protocol.jobs import JobList
from queued.protocol.steps import Step
from queued.store.admin.migrate import LATEST
from queued.store.queue import attempts, claims, leases, maintenance
from queued.store.reports import replay
from queued.supervisor import with_tasks
from queued.supervisor.claimed import ClaimedJob
from queued.supervisor.outcome_writer import result_of
from queued.supervisor.quotas import lines_of, quotas_of
from queued.supervisor.workers.environment import Environment
from queued.supervisor.workers.foreground import run_in_foreground
from queued.supervisor.workers.pool import explain
from queued.testing.draining import run_through, without_waiting
from queued.testing.lent_loop import LentLoop
from queued.testing.store_handle import StoreHandle
from queued.worker.loading import imports, loader
from queued.worker.loading.handlers import LoadedHandler
from queued.worker.running.standalone import Finished, run_attempt

_BATCH_SIZE = 1000
_EPOCH = 0
_NEVER_STALE = timedelta(days=365)  # It sends no heartbeats, and a debugger may hold it for long.
_finished_setups: set[str] = set()


def drain(
    path: Path,
    client: Client,
    database: Database,
    advance: timedelta,
    timeout_s: float,
    loop: LentLoop | None = None,
) -> bool:
    """Returns False if a job is still due after the timeout. It interrupts no job."""
    config = load(path)
    if config.pending_tasks:
        config = _with_tasks(path, config.modified_at, database)
    config = without_waiting(config)
    with tempfile.TemporaryDirectory() as folder, suppress(_OutOfTime):
        daemon = _InlineDaemon(config, client, database, Path(folder), timeout_s, loop)
        with daemon.registered():
            _outside_event_loop(lambda: run_through(client, advance, daemon.run_due))
        return True
    return False


@lru_cache(maxsize=8)
def _with_tasks(path: Path, _modified_at: datetime, database: Database) -> Config:
    """Finding the tasks takes a process that imports the application, so tests share the answer."""
    return with_tasks(load(path), database)


class _OutOfTime(Exception):
    """The drain's timeout has passed."""


def _outside_event_loop(work: Callable[[], None]) -> None:
    """An async test's loop cannot run jobs while the test waits, so they get another thread."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as executor:
            return executor.submit(copy_context().run, work).result()
    work()


class _InlineDaemon:
    """Claims and runs one job at a time, from each queue in turn."""

    def __init__(
        self,
        config: Config,
        client: Client,
        database: Database,
        folder: Path,
        timeout_s: float,
        loop: LentLoop | None,
    ) -> None:
        self._loop = loop
        self._config = config
        self._client = client
        self._perform = client.session.perform
        self._database = database
        self._folder = folder
        self._deadline = time.monotonic() + timeout_s
        self._id = secrets.randbits(62)
        self._loaded: dict[str, LoadedHandler] = {}
        self._scans = {queue: claims.ScanState() for queue in config.queues}

    @contextmanager
    def registered(self) -> Iterator[None]:
        daemon_info = leases.DaemonInfo(
            socket.gethostname(), os.getpid(), self._folder.name, _NEVER_STALE, {}, {}, {}, {}
        )
        self._perform(leases.register(self._id, daemon_info, LATEST))
        try:
            yield
        finally:
            self._perform(leases.delete_dead(self._id))

    def run_due(self) -> None:
        while any([self._maintain(), *map(self._run_next, self._config.queues)]):
            pass

    def _maintain(self) -> bool:
        applied, _ = self._perform(maintenance.apply_deferred(0))
        retried = self._perform(maintenance.retry_dependants())
        expired = self._perform(maintenance.cancel_expired(_BATCH_SIZE))
        promoted = self._perform(maintenance.promote(_BATCH_SIZE))
        unblocked = self._perform(maintenance.unblock(_BATCH_SIZE))
        return any([applied, retried, expired, promoted, *unblocked])

    def _run_next(self, queue: str) -> bool:
        """Returns whether the queue had a job that was due."""
        (scan := self._scans[queue]).restart()
        quotas = quotas_of(lines_of(queue, self._config.handlers, scan), lambda _: False)
        request = claims.ClaimRequest(queue, 1, 1, quotas, scan)
        results, _ = self._perform(claims.claim(self._id, _EPOCH, [request]))
        if not results or not (jobs := results[0].jobs):
            return bool(results and results[0].has_new_lines)
        handler = self._config.handlers[jobs.names[0]]
        job = ClaimedJob(jobs.record(0, handler.max_attempts), results[0].token, handler, queue)
        handle = StoreHandle(self._client, job, self._folder, self._config)
        outcome, began = Outcome(Kind.UNSTARTED), time.monotonic()
        try:
            if self._is_out_of_time():
                raise _OutOfTime
            if not all(jobs.payloads):
                self._perform(claims.read_large_payloads(jobs))
            outcome = self._attempt(handler, jobs, handle)
        finally:
            duration_ms = (time.monotonic() - began) * 1000
            self._store(result_of(job, outcome, duration_ms, handle.progress))
        if outcome.diagnostics:  # pytest shows it if the test fails
            print(f"Job {job.record.id} ({handler.name}) failed:\n{outcome.diagnostics}")
        return True

    def _is_out_of_time(self) -> bool:
        return time.monotonic() > self._deadline or bool(self._loop and self._loop.is_withdrawn)

    def _store(self, result: attempts.AttemptResult) -> None:
        while self._perform(attempts.record([result]))[result.id] == "busy":
            if self._is_out_of_time():
                raise _OutOfTime
            time.sleep(0.05)  # An open transaction has cancelled the job.

    def _attempt(self, handler: Handler, jobs: JobList, handle: StoreHandle) -> Outcome:
        variables = {"QUEUED_DSN": self._database.dsn, "QUEUED_SCHEMA": self._database.schema}
        if handler.command:  # Its worker ends all of its own children, so it cannot be this one.
            [job_id] = jobs.ids

            def store(step: Step) -> None:
                handle.steps.store(0, job_id, [step])

            history = self._perform(replay.history(job_id))
            with _environment_with(variables):
                return run_in_foreground(
                    self._config, self._database, jobs, history, skips_sleeps=False, on_step=store
                )
        order = Environment.of(handler).load_order(
            self._config, [handler], self._folder, is_check=False
        )
        with (
            chdir(handler.directory),
            _environment_with(variables | handler.env),
            _import_path_with(order.import_path),
        ):
            if handler.name not in self._loaded:
                setup = None if order.setup in _finished_setups else order.setup
                hidden = imports.hidden_files(order.import_path)
                loaded, problems = loader.load_here(order._replace(setup=setup), _no_output, hidden)
                if problems:
                    raise ConfigError(explain(handler, problems[handler.name]))
                _finished_setups.update(filter(None, [setup]))
                self._loaded |= loaded
            outcome, exception = self._call(self._loaded[handler.name], jobs, handle)
        if exception is not None and _ends_the_test(exception):
            raise exception
        return outcome

    def _call(self, handler: LoadedHandler, jobs: JobList, handle: StoreHandle) -> Finished:
        if self._loop is None:
            return run_attempt(handler, jobs, handle)
        return run_attempt(self._loop.adopt(handler), jobs, handle, self._loop.run)


@contextmanager
def _environment_with(variables: dict[str, str]) -> Iterator[None]:
    """Restores only these, because a set-up runs once, and what it sets must last."""
    previous = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(previous)


@contextmanager
def _import_path_with(folders: list[str]) -> Iterator[None]:
    sys.path[:0] = folders
    try:
        yield
    finally:
        for folder in folders:
            with suppress(ValueError):
                sys.path.remove(folder)


def _no_output(data: bytes, stream: str, *, of_job: bool = True) -> None:
    """Only commands write through this."""


def _ends_the_test(exception: BaseException) -> bool:
    """Ctrl-C, quitting a debugger, and `pytest.fail`, which pytest-timeout also uses."""
    pytest = sys.modules.get("pytest")
    from_pytest = (pytest.fail.Exception, pytest.exit.Exception) if pytest else ()
    return isinstance(exception, (KeyboardInterrupt, bdb.BdbQuit, *from_pytest))
