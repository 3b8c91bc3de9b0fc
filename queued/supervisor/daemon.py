"""Puts the supervisor's parts together, and takes them through start, reload and stop."""

from __future__ import annotations

import asyncio
import os
import signal
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from queued import logs, wire
from queued.config.load import load
from queued.config.locate import Database, configured_dsn, find_database
from queued.config.settings import Config
from queued.errors import QueuedError
from queued.logs import log
from queued.store.queue import leases
from queued.supervisor import control, limits, watch
from queued.supervisor.alarm import Alarm
from queued.supervisor.batch import Claimed
from queued.supervisor.children import Children
from queued.supervisor.chores import CountWaiting
from queued.supervisor.demand import next_multiple
from queued.supervisor.environment import Surroundings
from queued.supervisor.floor import Floor, served
from queued.supervisor.lease import Lease, Listeners
from queued.supervisor.passes import Passes, log_skipped
from queued.supervisor.pool import Pool
from queued.supervisor.queue import Queue
from queued.supervisor.recorder import Recorder
from queued.supervisor.recovery import Recovery
from queued.supervisor.schedules import definition
from queued.supervisor.shutdown import BEYOND_GRACE_S, Shutdown
from queued.supervisor.state_dir import StateDir
from queued.supervisor.tasks import Tasks
from queued.system.systemd import Notifier


class Daemon:
    def __init__(
        self,
        config: Config,
        database: Database,
        only_queues: Sequence[str],
        *,
        once: bool,
        for_people: bool,
        state_dir_override: Path | None,
    ) -> None:
        self._config = config
        self._database = database
        self._only_queues = only_queues
        self._once = once
        self._for_people = for_people
        handlers = served(config, only_queues)[1]
        self._tasks = Tasks()
        self._notifier = Notifier()
        self._children = Children()
        self._state_dir = state_dir = StateDir(state_dir_override or config.daemon.state_dir)
        self._state_dir_is_configured = not state_dir_override
        listeners = Listeners(self._on_wake, self._on_lapse, self._on_restored)
        self._lease = lease = Lease(database, self._presence(config), self._children, listeners)
        self._surroundings = Surroundings(self._children, state_dir.folder, database, lease.holds)
        self._floor = Floor(Pool(config, handlers, self._surroundings), self._make_queue)
        self._pass_link, self._record_link = lease.link(), lease.link()
        self._recorder = Recorder(self._record_link, lambda stored: self._passes.on_stored(stored))
        self._recovery = Recovery(self._pass_link, lease, state_dir, self._held)
        self._passes: Passes = Passes(
            self._pass_link,
            lease,
            state_dir,
            self._floor.queues,
            self._recorder,
            self._recovery,
            once=once,
        )
        self._waiting = CountWaiting()
        if self._notifier.is_heard:
            self._passes.extra_chores.append(self._waiting)
        self._limits_alarm, self._watch_alarm, self._news = Alarm(), Alarm(), Alarm()
        self._reloading = asyncio.Lock()
        self._shutdown: Shutdown | None = None

    def _presence(self, config: Config) -> leases.Presence:
        queues, handlers = served(config, self._only_queues)
        return leases.Presence(
            socket.gethostname(),
            os.getpid(),
            self._state_dir.instance,
            config.daemon.stale_after,
            {name: config.queues[name].concurrency for name in queues},
            {name: handler.queue for name, handler in handlers.items()},
            {name: definition(schedule) for name, schedule in config.schedules.items()},
        )

    def _make_queue(self, name: str) -> Queue:
        return Queue(name, self._recorder, self._state_dir, self._on_activity, self._news.ring)

    def _held(self) -> Iterator[Claimed]:
        yield from self._recorder.held()
        yield from self._floor.held()

    def _on_activity(self) -> None:
        for alarm in (self._passes.alarm, self._limits_alarm, self._watch_alarm):
            alarm.ring()

    def _on_wake(self, name: str) -> None:
        if not name:
            self._passes.wake_all()
        elif handler := self._floor.pool.handlers.get(name):
            self._floor.queues[handler.queue].wake()

    def _on_restored(self) -> None:
        # After a failover, the table may still show jobs as ours whose outcomes we had stored.
        self._recovery.in_doubt = True
        self._passes.wake_all()

    def _on_lapse(self, reason: str) -> None:
        self._floor.abandon(reason)

    async def run(self, on_ready: Callable[[], None] | None) -> None:
        loop, spawn = asyncio.get_running_loop(), self._tasks.spawn
        for signum in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(signum, self._on_stop_signal)
        loop.add_signal_handler(signal.SIGHUP, lambda: spawn(self._reload_quietly()))
        self._life = spawn(self._live(on_ready))
        spawn(self._keep_house())
        try:
            await self._tasks.ended
        finally:
            self._lease.close()
            self._tasks.cancel_all()
            self._floor.pool.retire()
            await self._children.end_all()
            self._recorder.report.flush()
            # Left in place, its free lock has the next daemon here recover our jobs at once.
            if not any(self._held()) and not self._recovery.in_doubt:
                self._state_dir.remove(self._state_dir.instance)

    async def _live(self, on_ready: Callable[[], None] | None) -> None:
        if self._once and not self._state_dir.take_turn():
            log_skipped(self._state_dir)
            return self._tasks.end()
        spawn, queues = self._tasks.spawn, self._floor.queues
        marker = f"{wire.MARKER}={self._state_dir.instance}"
        self._children.start_warden(marker, self._state_dir.lock_fd)
        async with self._reloading:
            await self._floor.pool.probe()
            self._apply(self._config, self._floor.pool)
            self._heartbeat = spawn(self._lease.run())
            await self._lease.tried.wait()
        if self._once and self._lease.problem:
            raise self._lease.problem
        spawn(await control.serve(self._state_dir, self._database, self._config.path, self._reload))
        spawn(self._recorder.run())
        spawn(limits.enforce(queues, self._limits_alarm))
        spawn(
            watch.watch(queues, self._record_link, self._state_dir, self._watch_alarm, self._news)
        )
        self._notifier.status(self._status())
        self._notifier.ready()
        log.info(
            "daemon.ready",
            pid=os.getpid(),
            queues={name: queue.concurrency for name, queue in queues.items()},
            handlers=list(self._floor.pool.handlers),
        )
        if on_ready:
            on_ready()
        await self._passes.run()
        if not self._shutdown:
            self._on_stop_signal()

    def _apply(self, config: Config, pool: Pool) -> None:
        self._config = config
        self._floor.arrange(config, served(config, self._only_queues)[0], pool)
        self._passes.configure(config)
        self._lease.describe(self._presence(config))
        logs.configure(config.log.level, for_people=self._for_people)

    async def _keep_house(self) -> None:
        """Pings come from the loop itself, so systemd restarts a daemon whose loop is stuck."""
        gap_s = min((self._notifier.watchdog_interval_seconds or 4) / 2, 2)
        while True:
            self._notifier.ping()
            if self._reloading.locked():  # loading handlers has a limit of its own
                self._notifier.extend_timeout(5 * gap_s)
            self._notifier.status(self._status())
            self._lease.holds()
            self._floor.pool.trim()
            now = time.monotonic()
            await asyncio.sleep(next_multiple(now, gap_s) - now)

    def _status(self) -> str:
        running = f"{len(self._floor.batches())} running"
        if self._shutdown:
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
                pool = Pool(config, served(config, self._only_queues)[1], self._surroundings)
                await pool.probe()
                if self._shutdown:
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
            "daemon.state_dir": config.daemon.state_dir != self._state_dir.path
            and self._state_dir_is_configured,
        }
        return [setting for setting, differs in changed.items() if differs]

    def _on_stop_signal(self) -> None:
        if self._shutdown:
            return self._shutdown.hurry()
        grace_s = self._config.daemon.shutdown_grace.total_seconds()
        self._shutdown = Shutdown(grace_s)
        self._passes.stopping = True
        self._passes.alarm.ring()
        self._floor.close()
        self._notifier.stopping()
        self._notifier.extend_timeout(grace_s + BEYOND_GRACE_S)
        log.info("daemon.stopping", running=len(self._floor.batches()), grace_s=grace_s)
        self._tasks.spawn(self._stop(self._shutdown))

    async def _stop(self, shutdown: Shutdown) -> None:
        recorder, up = self._recorder, self._lease.up
        if not self._lease.tried.is_set():
            self._life.cancel()
        await shutdown.finish_jobs(self._floor)
        await shutdown.finish_writing(
            recorder, lambda: (recorder.is_empty and self._life.done()) or not up.is_set()
        )
        if up.is_set() and self._life.done():
            await asyncio.wait([self._tasks.spawn(self._leave())], timeout=2)
        else:
            self._recovery.in_doubt = self._lease.tried.is_set()
        if not recorder.is_empty:
            log.error("daemon.outcomes_lost", count=sum(1 for _ in recorder.held()))
        self._tasks.end()

    async def _leave(self) -> None:
        with suppress(QueuedError):
            if self._recovery.in_doubt:
                await self._recovery.resolve_doubt()
            self._heartbeat.cancel()
            await self._pass_link.perform(leases.bury(self._lease.daemon_id))
