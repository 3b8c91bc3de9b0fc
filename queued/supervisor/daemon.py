"""Puts the supervisor's parts together, and takes them through start, reload and stop."""

from __future__ import annotations

import asyncio
import os
import signal
import socket
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import suppress
from typing import Any

from queued import logs, wire
from queued.config.files import suggest
from queued.config.load import load
from queued.config.locate import Database, configured_dsn, find_database
from queued.config.settings import Config, Handler
from queued.errors import ConfigError, QueuedError
from queued.logs import log
from queued.outcome import Kind, Outcome
from queued.store import leases
from queued.supervisor import control, limits, watch
from queued.supervisor.alarm import Alarm
from queued.supervisor.batch import Batch, Claimed
from queued.supervisor.children import Children
from queued.supervisor.chores import CountWaiting
from queued.supervisor.demand import next_multiple
from queued.supervisor.environment import Surroundings
from queued.supervisor.lease import Lease, Listeners
from queued.supervisor.passes import Passes, log_skipped
from queued.supervisor.pool import Pool
from queued.supervisor.queue import Queue
from queued.supervisor.recorder import Recorder
from queued.supervisor.recovery import Recovery
from queued.supervisor.schedules import definition
from queued.supervisor.state_dir import StateDir
from queued.systemd import Notifier

_GRACE_OVER = Outcome(Kind.STOPPED, error="The daemon stopped, and shutdown_grace had run out")
_LAST_WRITES_S = 5


class Daemon:
    def __init__(
        self,
        config: Config,
        database: Database,
        only_queues: Sequence[str],
        *,
        once: bool,
        for_people: bool,
    ) -> None:
        self._config = config
        self._database = database
        self._only_queues = only_queues
        self._once = once
        self._for_people = for_people
        self._served(config)
        self._notifier = Notifier()
        self._children = Children()
        self._state_dir = StateDir(config.daemon.state_dir)
        self._queues: dict[str, Queue] = {}
        listeners = Listeners(self._on_wake, self._on_lapse, lambda: self._passes.wake_all())
        self._lease = Lease(database, self._presence(config), self._children, listeners)
        self._pass_link, self._record_link = self._lease.link(), self._lease.link()
        self._recorder = Recorder(self._record_link, lambda stored: self._passes.on_stored(stored))
        self._recovery = Recovery(self._pass_link, self._lease, self._state_dir, self._held)
        self._passes: Passes = Passes(
            self._pass_link,
            self._lease,
            self._state_dir,
            self._queues,
            self._recorder,
            self._recovery,
            once=once,
        )
        self._waiting = CountWaiting()
        if self._notifier.is_heard:
            self._passes.extra_chores.append(self._waiting)
        self._surroundings = Surroundings(
            self._children, self._state_dir.folder, database, self._lease.holds
        )
        self._pool = self._new_pool(config)
        self._work_alarms = (Alarm(), Alarm())
        self._reloading = asyncio.Lock()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._grace_ends: float | None = None

    def _served(self, config: Config) -> dict[str, Handler]:
        for name in self._only_queues:
            if name not in config.queues:
                fix = suggest(name, config.queues, f"add a [queues.{name}] table.")
                raise ConfigError(f'--queue: {config.path} has no queue named "{name}": {fix}')
        names = self._only_queues or config.queues
        return {name: h for name, h in config.handlers.items() if h.queue in names}

    def _new_pool(self, config: Config) -> Pool:
        return Pool(config, self._served(config), self._surroundings)

    def _presence(self, config: Config) -> leases.Presence:
        return leases.Presence(
            socket.gethostname(),
            os.getpid(),
            self._state_dir.instance,
            config.daemon.stale_after,
            {name: config.queues[name].concurrency for name in self._only_queues or config.queues},
            {name: handler.queue for name, handler in self._served(config).items()},
            {name: definition(schedule) for name, schedule in config.schedules.items()},
        )

    def _batches(self) -> list[Batch]:
        return [batch for queue in self._queues.values() for batch in queue.batches]

    def _held(self) -> Iterator[Claimed]:
        yield from self._recorder.held()
        for queue in self._queues.values():
            yield from queue.backlog
        for batch in self._batches():
            yield from batch.jobs[batch.position :]

    def _spawn(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[Any]:
        """A task that fails takes the daemon with it, rather than leave it half alive."""

        def done(task: asyncio.Task[Any]) -> None:
            self._tasks.remove(task)
            if not task.cancelled() and (error := task.exception()):
                self._fail(error)

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(done)
        return task

    def _fail(self, error: BaseException) -> None:
        if not self._ended.done():
            self._ended.set_exception(error)

    async def run(self, on_ready: Callable[[], None] | None) -> None:
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(self._on_loop_error)
        for signum in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(signum, self._on_stop_signal)
        loop.add_signal_handler(signal.SIGHUP, lambda: self._spawn(self._reload_quietly()))
        self._life = self._spawn(self._live(on_ready))
        self._spawn(self._keep_house())
        try:
            await self._ended
        finally:
            self._lease.close()
            for task in list(self._tasks):
                task.cancel()
            self._pool.retire()
            await self._children.end_all()
            self._recorder.report.flush()
            if self._recorder.is_empty and not self._batches() and not self._recovery.in_doubt:
                self._state_dir.remove(self._state_dir.instance)

    def _on_loop_error(self, _: object, context: dict[str, Any]) -> None:
        if "handle" in context and "exception" in context:  # a callback of ours
            self._fail(context["exception"])
        else:
            log.warning("library.log", logger="asyncio", message=context["message"])

    async def _live(self, on_ready: Callable[[], None] | None) -> None:
        if self._once and not self._state_dir.take_turn():
            log_skipped(self._state_dir)
            return self._ended.set_result(None)
        marker = f"{wire.MARKER}={self._state_dir.instance}"
        self._children.start_warden(marker, self._state_dir.lock_fd)
        async with self._reloading:
            await self._pool.probe()
            self._apply(self._config, self._pool)
            self._heartbeat = self._spawn(self._lease.run())
            await self._lease.tried.wait()
        if self._once and self._lease.problem:
            raise self._lease.problem
        self._server = await control.serve(
            self._state_dir.folder, self._database, self._config.path, self._reload
        )
        self._spawn(self._recorder.run())
        for_limits, for_watch = self._work_alarms
        self._spawn(limits.enforce(self._queues, for_limits))
        self._spawn(watch.watch(self._queues, self._record_link, self._state_dir, for_watch))
        self._notifier.status(self._status())
        self._notifier.ready()
        log.info(
            "daemon.ready",
            pid=os.getpid(),
            queues={name: queue.concurrency for name, queue in self._queues.items()},
            handlers=list(self._pool.handlers),
        )
        if on_ready:
            on_ready()
        await self._passes.run()
        if self._grace_ends is None:
            self._on_stop_signal()

    def _apply(self, config: Config, pool: Pool) -> None:
        old_pool, self._pool, self._config = self._pool, pool, config
        served = self._only_queues or config.queues
        for name in served:
            if name not in self._queues:
                self._queues[name] = Queue(name, self._recorder, self._state_dir, self._on_activity)
        for name, queue in self._queues.items():
            settings = config.queues[name] if name in served else None
            queue.configure(settings, pool, config.daemon.max_jobs_per_worker)
        if old_pool is not pool:
            old_pool.retire()
        self._passes.configure(config)
        self._lease.describe(self._presence(config))
        logs.configure(config.log.level, for_people=self._for_people)

    def _on_activity(self) -> None:
        for alarm in (self._passes.alarm, *self._work_alarms):
            alarm.ring()

    def _on_wake(self, name: str) -> None:
        if not name:
            self._passes.wake_all()
        elif handler := self._pool.handlers.get(name):
            self._queues[handler.queue].wake()

    def _on_lapse(self, reason: str) -> None:
        for queue in self._queues.values():
            queue.give_back()
        for batch in self._batches():
            if batch.worker:
                batch.worker.kill(Outcome(Kind.ABANDONED, error=reason))

    async def _keep_house(self) -> None:
        """Pings come from the loop itself, so systemd restarts a daemon whose loop is stuck."""
        gap_s = min((self._notifier.watchdog_interval_seconds or 4) / 2, 2)
        while True:
            self._notifier.ping()
            self._notifier.status(self._status())
            self._lease.holds()
            self._pool.trim()
            now = time.monotonic()
            await asyncio.sleep(next_multiple(now, gap_s) - now)

    def _status(self) -> str:
        running = f"{len(self._batches())} running"
        if self._grace_ends is not None:
            return f"Stopping: {running}"
        if self._lease.problem:
            return f"Database down, {running}: {self._lease.problem}"
        if not self._lease.tried.is_set():
            return "Starting"
        return f"{running}, {self._waiting.text} waiting"

    async def _reload_quietly(self) -> None:
        with suppress(QueuedError):  # it is in the log
            await self._reload()

    async def _reload(self) -> dict[str, Any]:
        async with self._reloading:
            pool = None
            try:
                config = await asyncio.to_thread(load, self._config.path)
                needs_restart = self._needs_restart(config)
                pool = self._new_pool(config)
                await pool.probe()
                if self._grace_ends is not None:
                    raise QueuedError("The daemon is stopping.")
            except QueuedError as error:
                if pool:
                    pool.retire()
                log.error("daemon.reload_failed", error=str(error))
                raise
            self._apply(config, pool)
            (log.warning if needs_restart else log.info)(
                "daemon.reloaded", handlers=list(pool.handlers), needs_restart=needs_restart
            )
            return {"needs_restart": needs_restart, "handlers": len(pool.handlers)}

    def _needs_restart(self, config: Config) -> list[str]:
        changed = {
            "database.dsn": configured_dsn(config.path) not in (None, self._database.dsn),
            "database.schema": find_database(config.path).schema != self._database.schema,
            "daemon.state_dir": config.daemon.state_dir != self._state_dir.path,
        }
        return [setting for setting, differs in changed.items() if differs]

    def _on_stop_signal(self) -> None:
        if self._grace_ends is not None:  # a second signal ends the grace
            self._grace_ends = 0
            return
        grace_s = self._config.daemon.shutdown_grace.total_seconds()
        self._grace_ends = time.monotonic() + grace_s
        self._notifier.stopping()
        self._notifier.extend_timeout(grace_s + 4 * _LAST_WRITES_S)
        log.info("daemon.stopping", running=len(self._batches()), grace_s=grace_s)
        self._spawn(self._stop())

    async def _stop(self) -> None:
        self._passes.stopping = True
        for queue in self._queues.values():
            queue.configure(None, self._pool, None)
        self._pool.retire()
        if not self._lease.tried.is_set():
            self._life.cancel()
        await self._until(lambda: not self._batches(), lambda: self._grace_ends)
        for batch in self._batches():
            if batch.worker:
                batch.worker.stop(batch, _GRACE_OVER)
        deadline = time.monotonic() + 3 * _LAST_WRITES_S
        await self._until(lambda: not self._batches(), lambda: deadline)
        # Outcomes are worth the rest of the grace, since without them their jobs would run again.
        deadline = time.monotonic() + _LAST_WRITES_S
        await self._until(lambda: not self._recorder.has_outcomes, lambda: self._grace_ends)
        await self._until(
            lambda: (self._recorder.is_empty and self._life.done()) or not self._lease.up.is_set(),
            lambda: deadline,
        )
        if self._lease.up.is_set() and self._life.done():
            await asyncio.wait([self._spawn(self._leave())], timeout=2)
        else:
            self._recovery.in_doubt = self._lease.tried.is_set()
        if not self._recorder.is_empty:
            log.error("daemon.outcomes_lost", count=sum(1 for _ in self._recorder.held()))
        if not self._ended.done():
            self._ended.set_result(None)

    async def _leave(self) -> None:
        with suppress(QueuedError):
            if self._recovery.in_doubt:
                await self._recovery.resolve_doubt()
            self._heartbeat.cancel()
            await self._pass_link.perform(leases.bury(self._lease.daemon_id))

    async def _until(self, done: Callable[[], bool], deadline: Callable[[], float | None]) -> None:
        while not done() and time.monotonic() < (deadline() or 0):
            await asyncio.sleep(0.01)
