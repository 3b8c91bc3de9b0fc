"""Wires the supervisor's parts together, and takes them through start, reload and stop."""

from __future__ import annotations

import asyncio
import os
import signal
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from queued import logs
from queued.config.files import BadSettings
from queued.config.load import load
from queued.config.locate import Database, configured_dsn, find_database
from queued.config.settings import Config, Handler
from queued.errors import ConfigError, QueuedError
from queued.logs import log
from queued.protocol import DAEMON_MARKER
from queued.store.driver.dsn import checked_dsn
from queued.store.queue import leases
from queued.supervisor import control, events, served
from queued.supervisor.children import Children
from queued.supervisor.claim_pass import ClaimPass
from queued.supervisor.claimed import Route
from queued.supervisor.cluster.lease import Lease
from queued.supervisor.cluster.recovery import Recovery
from queued.supervisor.cluster.state_dir import StateDir
from queued.supervisor.dispatcher import Dispatcher
from queued.supervisor.guests import GuestHandlers
from queued.supervisor.job_monitor import monitor_jobs
from queued.supervisor.maintenance.conflicts import WarnOfConflicts
from queued.supervisor.maintenance.misfits import warn_of_misfits
from queued.supervisor.maintenance.moved_handlers import warn_of_unpaused
from queued.supervisor.maintenance.tasks import CountWaiting
from queued.supervisor.outcome_writer import OutcomeWriter
from queued.supervisor.polling import PassEvent
from queued.supervisor.step_writer import StepWriter
from queued.supervisor.workers.discovery import with_tasks_in_daemon
from queued.supervisor.workers.pool import WorkerPool
from queued.system.inbox import Inbox, sleep_until_multiple
from queued.system.systemd import Notifier

_KILL_TIMEOUT_S = 15
_LAST_WRITES_TIMEOUT_S = 5


class RunOptions(NamedTuple):
    queues: Sequence[str] = ()  # It serves only these, if any are named.
    once: bool = False
    for_people: bool = False  # The log is for a terminal.
    state_dir: Path | None = None  # in place of the configured one
    on_ready: Callable[[], None] | None = None


class Daemon:
    def __init__(self, config: Config, database: Database, options: RunOptions) -> None:
        self._config = config
        self._database = database
        self._options = options
        self._served(config)  # It raises for an unknown --queue, before anything is created.
        checked_dsn(database.dsn)
        self._stop_requested = asyncio.Event()
        self._notifier = Notifier()
        self._children = Children()
        self._state_dir = state_dir = StateDir(options.state_dir or config.daemon.state_dir)
        inbox, claim_inbox = Inbox[events.Event](), Inbox[PassEvent]()
        self._pool = pool = WorkerPool(self._children, inbox, state_dir.folder, database)
        tell_warden = self._children.extend_lease
        self._lease = lease = Lease(database, self._daemon_info(), tell_warden, inbox, claim_inbox)
        self._pass_connection = lease.new_connection()
        self._outcome_connection = lease.new_connection()
        self._writer = writer = OutcomeWriter(self._outcome_connection, claim_inbox)
        self._dispatcher = dispatcher = Dispatcher(
            inbox, pool, writer, lease, state_dir, claim_inbox
        )
        self._recovery = Recovery(self._pass_connection, lease, state_dir, dispatcher.held)
        self._waiting = CountWaiting()
        self._guests = GuestHandlers(self._load_guests)
        for_systemd = [self._waiting] if self._notifier.is_connected else []
        self._passes = ClaimPass(
            claim_inbox,
            self._pass_connection,
            lease,
            state_dir,
            dispatcher,
            pool,
            writer,
            self._recovery,
            self._guests,
            extra_tasks=[WarnOfConflicts(), *for_systemd],
        )
        self._group = asyncio.TaskGroup()
        self._tasks: set[asyncio.Task[None]] = set()
        self._heartbeat: asyncio.Task[None] | None = None
        self._reloading = asyncio.Lock()
        self._grace_ends_at = inf

    def _served(self, config: Config) -> dict[str, Handler]:
        return served.own_handlers(config, self._options.queues)

    def _daemon_info(self) -> leases.DaemonInfo:
        return served.daemon_info(
            self._config,
            self._options.queues,
            self._state_dir.instance,
            self._pool.broken(),
            stopping=self._stop_requested.is_set(),
        )

    async def run(self) -> None:
        """An error in any task or callback ends the daemon, which must not live on half broken."""
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(self._on_loop_error)
        for signum in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(signum, self._on_stop_signal)
        loop.add_signal_handler(signal.SIGHUP, lambda: self._spawn(self._reload_on_signal()))
        try:
            async with self._group:
                try:
                    self._spawn(self._dispatcher.run())
                    self._spawn(self._do_housekeeping())
                    serving = self._spawn(self._serve())
                    await self._stop_requested.wait()
                    await self._stop(serving)
                finally:
                    loop.set_exception_handler(None)
                    loop.add_signal_handler(signal.SIGHUP, lambda: None)
                    self._lease.close()
                    for task in self._tasks:
                        task.cancel()
        except ExceptionGroup as errors:
            if not isinstance(errors.exceptions[0], QueuedError):
                self._lease.in_doubt = True  # The bug may have lost track of a claimed job.
            raise errors.exceptions[0] from None
        finally:
            self._pool.activate({})
            await self._children.end_all()
            self._writer.completion_log.flush()
            # If the folder stays, its free lock has the next daemon here recover our jobs at once.
            if not any(self._dispatcher.held()) and not self._lease.in_doubt:
                self._state_dir.remove(self._state_dir.instance)
            self._state_dir.close()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := self._group.create_task(work))
        task.add_done_callback(self._tasks.remove)
        return task

    def _on_loop_error(self, _: object, context: dict[str, Any]) -> None:
        async def fail() -> None:
            raise context["exception"]

        if "handle" in context and "exception" in context:  # One of our callbacks has raised.
            self._spawn(fail())
        else:
            log.warning("library.log", logger="asyncio", message=context["message"])

    async def _serve(self) -> None:
        once, state_dir = self._options.once, self._state_dir
        if once and not state_dir.take_pass_lock():
            state_dir.log_skipped_pass()
            return self._stop_requested.set()
        self._children.start_warden(f"{DAEMON_MARKER}={state_dir.instance}", state_dir.lock_fd)
        async with self._reloading:
            self._apply(*await self._prepare_to_start())
            self._heartbeat = self._spawn(self._lease.run())
            await self._lease.tried.wait()
        if once and self._lease.problem:
            raise self._lease.problem
        steps = StepWriter(self._lease.new_connection(), self._dispatcher.slots.batches)
        self._spawn(steps.run())
        server = control.ControlServer(
            state_dir, self._database, self._config.path, self._reload, steps
        )
        await server.listen()
        self._spawn(server.keep_listening())
        self._spawn(self._writer.run())
        self._spawn(self._guests.run())
        self._spawn(self._writer.output.run(self._dispatcher.slots.batches))
        self._spawn(monitor_jobs(self._dispatcher, self._outcome_connection))
        self._notifier.status(self._status())
        self._notifier.ready()
        daemon_info = self._daemon_info()
        handlers = list(daemon_info.handlers)
        log.info("daemon.ready", pid=os.getpid(), queues=daemon_info.queues, handlers=handlers)
        if self._options.on_ready:
            self._options.on_ready()
        await self._passes.run(once=once)
        self._stop_requested.set()

    async def _prepare_to_start(self) -> tuple[Config, dict[str, Route]]:
        """A load may fail for a passing cause, so that is no ConfigError, which stops restarts."""
        try:
            return await self._prepare(self._config)
        except BadSettings:
            raise
        except ConfigError as error:
            raise QueuedError(str(error)) from None

    async def _prepare(self, config: Config) -> tuple[Config, dict[str, Route]]:
        """Adds the tasks to the config, and loads the handlers that it serves in new workers."""
        folder = self._state_dir.folder
        config = await with_tasks_in_daemon(config, self._database, self._children, folder)
        for warning in config.warnings:
            log.warning("tasks.unsupported", problem=warning)
        return config, await self._pool.prepare(config, self._served(config))

    async def _load_guests(self, guests: dict[str, Handler]) -> None:
        async with self._reloading:
            config, names = self._config, {*self._dispatcher.slots.routes, *guests}
            handlers = {name: each for name, each in config.handlers.items() if name in names}
            routes = await self._pool.prepare(config, handlers)
            if not self._stop_requested.is_set():
                self._apply(config, routes)

    def _apply(self, config: Config, routes: dict[str, Route]) -> None:
        self._config = config
        queues, batch_size = self._daemon_info().queues, config.daemon.max_jobs_per_worker
        self._dispatcher.dispatch(events.Configured(queues, routes, batch_size))
        self._dispatcher.log_output = config.log.handler_output
        self._pool.activate(routes)
        self._passes.configure(config, list(queues))
        self._lease.publish(self._daemon_info())
        logs.configure(config.log.level, for_people=self._options.for_people)

    async def _do_housekeeping(self) -> None:
        """Pings come from the event loop, so systemd restarts a daemon whose loop is stuck."""
        interval_s = min((self._notifier.watchdog_interval_seconds or 4) / 2, 2)
        while True:
            self._notifier.ping()
            if self._reloading.locked():  # Loading handlers has a time limit of its own.
                self._notifier.extend_timeout(5 * interval_s)
            self._notifier.status(self._status())
            self._lease.is_held()  # It notices if the lease has run out.
            self._pool.maintain()
            self._lease.publish(self._daemon_info())
            await sleep_until_multiple(interval_s)

    def _status(self) -> str:
        running = f"{len(self._dispatcher.slots.batches)} running"
        if self._stop_requested.is_set():
            return f"Stopping: {running}"
        if self._lease.problem:
            return f"Database down, {running}: {self._lease.problem}"
        if not self._lease.tried.is_set():
            return "Starting"
        return f"{running}, {self._waiting.text} waiting"

    async def _reload_on_signal(self) -> None:
        with suppress(QueuedError):  # It is in the log.
            await self._reload()

    async def _reload(self) -> dict[str, Any]:
        async with self._reloading:
            try:
                config = await asyncio.to_thread(load, self._config.path, self._config.flags)
                needs_restart = self._needs_restart(config)
                config, routes = await self._prepare(config)
                misfits = await self._warn_of_misfits(config)  # before the new code fails them
                if self._stop_requested.is_set():
                    raise QueuedError("The daemon is stopping.")
            except QueuedError as error:
                log.error("daemon.reload_failed", error=str(error))
                raise
            old = self._config
            self._apply(config, routes)
            write = log.warning if needs_restart else log.info
            handlers = list(self._served(config))
            write("daemon.reloaded", handlers=handlers, needs_restart=needs_restart)
            unpaused = await warn_of_unpaused(old, config, self._pass_connection)
            warnings = {"needs_restart": needs_restart, "unpaused": unpaused, "misfits": misfits}
            return {"handlers": len(routes), **warnings}

    async def _warn_of_misfits(self, config: Config) -> list[str]:
        connection, folder = self._pass_connection, self._state_dir.folder
        return await warn_of_misfits(config, self._database, connection, self._children, folder)

    def _needs_restart(self, config: Config) -> list[str]:
        changed = {
            "database.dsn": configured_dsn(config.file) not in (None, self._database.dsn),
            "database.schema": find_database(config.file).schema != self._database.schema,
            "daemon.state_dir": config.daemon.state_dir != self._state_dir.path
            and not self._options.state_dir,
        }
        return [setting for setting, differs in changed.items() if differs]

    def _on_stop_signal(self) -> None:
        """A second signal ends the grace period."""
        if self._stop_requested.is_set():
            self._grace_ends_at = 0
        self._stop_requested.set()

    async def _stop(self, serving: asyncio.Task[None]) -> None:
        slots, writer, connection = self._dispatcher.slots, self._writer, self._pass_connection
        if not self._heartbeat or not self._lease.tried.is_set():
            serving.cancel()
        grace_s = self._config.daemon.shutdown_grace.total_seconds()
        self._grace_ends_at = min(self._grace_ends_at, time.monotonic() + grace_s)
        self._passes.stop()
        self._dispatcher.dispatch(events.Configured({}, {}, None))
        self._pool.activate({})
        self._notifier.stopping()
        self._notifier.extend_timeout(grace_s + _KILL_TIMEOUT_S + _LAST_WRITES_TIMEOUT_S + 5)
        log.info("daemon.stopping", running=len(slots.batches), grace_s=grace_s)
        if slots.batches:  # Otherwise its row is about to be deleted.
            self._lease.publish(self._daemon_info())

        await _until(lambda: not slots.batches or time.monotonic() >= self._grace_ends_at)
        self._dispatcher.dispatch(events.ShutdownGraceEnded())
        await _until(lambda: not slots.batches, _KILL_TIMEOUT_S)
        # Outcomes are worth the rest of the grace, since without them their jobs would run again.
        await _until(lambda: not writer.has_outcomes or time.monotonic() >= self._grace_ends_at)
        await _until(
            lambda: (writer.is_empty and serving.done()) or not connection.is_up,
            _LAST_WRITES_TIMEOUT_S,
        )
        if connection.is_up and serving.done():
            await asyncio.wait([self._spawn(self._leave())], timeout=2)
        else:
            self._lease.in_doubt = self._lease.tried.is_set()
        if not writer.is_empty:
            log.error("daemon.outcomes_lost", count=sum(1 for _ in writer.held()))

    async def _leave(self) -> None:
        with suppress(QueuedError):
            if self._lease.in_doubt:
                await self._recovery.resolve_doubt()
            if self._heartbeat:
                self._heartbeat.cancel()
            await self._pass_connection.perform(leases.delete_dead(self._lease.daemon_id))


async def _until(is_done: Callable[[], bool], timeout_s: float = inf) -> None:
    deadline = time.monotonic() + timeout_s
    while not is_done() and time.monotonic() < deadline:
        await asyncio.sleep(0.01)
