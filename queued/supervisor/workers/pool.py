"""All of a daemon's workers. A reload prepares new groups beside the old ones, then switches."""

from __future__ import annotations

import asyncio
import itertools
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from queued.config.files import spell
from queued.config.locate import Database
from queued.config.settings import Config, Handler
from queued.errors import ConfigError
from queued.logs import log
from queued.protocol import messages
from queued.supervisor import commands, events
from queued.supervisor.children import Children
from queued.supervisor.claimed import Route
from queued.supervisor.commands import AcquireWorker
from queued.supervisor.events import Event
from queued.supervisor.workers.environment import Environment
from queued.supervisor.workers.group import GroupState, Worker, WorkerGroup
from queued.supervisor.workers.launchers import InterpreterLauncher, TemplateLauncher
from queued.system.inbox import Inbox
from queued.system.os_text import storable

_MAX_IDLE_S = 30
# These stay however long they idle, for a prompt start and to keep good code through a bad deploy.
_WARM_WORKERS = 3
_GROUPS_LOADING_AT_ONCE = 4
_IN_DEMAND_S = 10  # A reload waits for a successor to each worker that got a batch this recently.


class LoadReport(NamedTuple):
    """How the loading of one group went."""

    handlers: list[str]
    seconds: float  # that its latest worker took to start
    lost_threads: list[str]


class WorkerPool:
    def __init__(
        self, children: Children, inbox: Inbox[Event], folder: Path, database: Database | None
    ) -> None:
        self._children = children
        self._inbox = inbox
        self._folder = folder
        self._database = database
        self._ids = itertools.count(1)
        self._groups: dict[int, WorkerGroup] = {}
        self._requests: dict[int, AcquireWorker] = {}

    async def prepare(self, config: Config, handlers: Mapping[str, Handler]) -> dict[str, Route]:
        """Loads every handler in new workers. Raises ConfigError with all that do not load."""
        alike = defaultdict(list)
        for handler in handlers.values():
            alike[Environment.of(handler)].append(handler)
        old = self._active_groups()
        new = {next(self._ids): self._make_group(config, *item) for item in alike.items()}
        self._groups.update(new)
        for group in old:
            group.state = GroupState.BEING_REPLACED
        try:
            await self._load(list(new.values()), old)
            if problems := {n: p for g in new.values() for n, p in g.broken.problems.items()}:
                broken = (handler for handler in handlers.values() if handler.name in problems)
                raise ConfigError("\n".join(explain(h, problems[h.name]) for h in broken))
        except BaseException:
            for group in new.values():
                group.retire_all()
            for group in old:
                if group.state is GroupState.BEING_REPLACED:
                    group.state = GroupState.ACTIVE
            raise
        return {
            name: Route(handlers[name], group_id, group.is_async[name])
            for group_id, group in new.items()
            for name in group.names
        }

    def _make_group(
        self, config: Config, environment: Environment, handlers: list[Handler]
    ) -> WorkerGroup:
        load = environment.load_order(config, handlers, self._folder, is_check=not self._database)
        variables = environment.process_variables(config, self._database, self._folder)
        interpreter = InterpreterLauncher(self._children, config.daemon.python, variables, load)
        launcher = TemplateLauncher(interpreter) if environment.preload else interpreter
        max_jobs = config.daemon.max_jobs_per_worker
        return WorkerGroup(environment, launcher, max_jobs, self._children, self._inbox)

    async def _load(self, new: list[WorkerGroup], old: list[WorkerGroup]) -> None:
        turns = asyncio.Semaphore(_GROUPS_LOADING_AT_ONCE)

        async def load_one(group: WorkerGroup) -> None:
            async with turns:
                await group.load()
                _dismiss_idle(new, idle_s=0)

        await asyncio.gather(*map(load_one, new))
        in_demand = [
            worker.usage.handlers
            for group in old
            for worker in group.workers.values()
            if not worker.retiring and time.monotonic() - worker.used_at < _IN_DEMAND_S
        ]
        for group in new if not any(group.broken.problems for group in new) else ():
            await group.load(sum(not names.isdisjoint(group.names) for names in in_demand))

    def activate(self, routes: Mapping[str, Route]) -> None:
        """The groups of these routes take batches from now on. All others finish theirs."""
        wanted = {route.group for route in routes.values()}
        for group_id, group in self._groups.items():
            if group_id in wanted:
                group.state = GroupState.ACTIVE
                if threads := group.lost_threads:
                    log.warning("template.threads_lost", handlers=group.names, threads=threads)
            else:
                group.retire_all()

    def _active_groups(self) -> list[WorkerGroup]:
        return [group for group in self._groups.values() if group.active]

    def unavailable(self) -> set[str]:
        """The handlers whose jobs should not be claimed now."""
        return {name for group in self._active_groups() for name in group.unavailable()}

    def broken(self) -> dict[str, str]:
        groups = self._active_groups()
        return {n: storable(p) for group in groups for n, p in group.broken.problems.items()}

    def load_reports(self) -> list[LoadReport]:
        groups = self._groups.values()
        return [LoadReport(g.names, g.load_s, g.lost_threads) for g in groups]

    def _find(self, worker_id: int) -> tuple[WorkerGroup, Worker]:
        for group in self._groups.values():
            if worker := group.workers.get(worker_id):
                return group, worker
        raise KeyError(worker_id)

    def carry_out(self, command: commands.Command) -> None:
        if isinstance(command, AcquireWorker):
            self._requests[command.batch] = command
            return self._groups[command.group].acquire(command)
        if isinstance(command, commands.ReleaseWorker):
            return self._release(command.batch, None)
        assert isinstance(command, commands.WorkerCommand)
        group, worker = self._find(command.worker)
        match command:
            case commands.StartBatch():
                worker.process.start(command)
            case commands.AbortBatch():
                worker.process.send(messages.Abort(command.batch))
            case commands.InterruptBatch():
                worker.process.interrupt(command.batch)
            case commands.RetireWorker():
                group.retire(worker)
            case commands.SignalWorker():
                group.retire(worker)
                worker.process.halt(worker.batches)
                worker.process.signal_tree(command.signum)
            case commands.LogStuckWorker():
                log.error("worker.stuck", pid=worker.process.pid, handler=command.handler)

    def _release(self, batch: int, ended: messages.BatchEnded | None) -> None:
        if (request := self._requests.pop(batch, None)) and request.group in self._groups:
            self._groups[request.group].release(request, ended)

    def observe(self, event: Event) -> None:
        match event:
            case messages.BatchEnded():
                self._release(event.batch, event)
            case messages.AbortAnswered(stopped=True):
                self._release(event.batch, None)
            case events.WorkerLoaded():
                group, worker = self._find(event.worker)
                group.on_loaded(worker, event.report)
            case events.CommandFailedToStart():
                group, worker = self._find(event.worker)
                group.on_command_failed(worker, event.handler, event.error)
            case events.WorkerExited():
                group, worker = self._find(event.worker)
                for batch in worker.batches:
                    del self._requests[batch]
                group.on_exited(worker, event)

    def poll(self, now: float) -> None:
        """Puts an event in the inbox for all that busy workers have done by now."""
        for group in self._groups.values():
            for worker in group.workers.values():
                if worker.batches:
                    worker.process.poll(now)
                    if worker.usage.exceeds_memory_limit():
                        self._inbox.put(events.MemoryExceeded(worker.process.id))

    def maintain(self) -> None:
        active = self._active_groups()
        _dismiss_idle(active, _MAX_IDLE_S)
        for group in active:
            group.maintain()
        for group_id, group in list(self._groups.items()):
            if group.state is GroupState.RETIRED and not group.workers:
                del self._groups[group_id]


def _dismiss_idle(groups: list[WorkerGroup], idle_s: float) -> None:
    idle = [(group, worker) for group in groups for worker in group.idle]
    warm: set[tuple[WorkerGroup, bool]] = set()
    for group, worker in sorted(idle, key=lambda entry: -entry[1].used_at):
        if len(warm) < _WARM_WORKERS and (group, worker.is_async) not in warm:
            warm.add((group, worker.is_async))
        elif time.monotonic() - worker.used_at >= idle_s:
            group.retire(worker)


def explain(handler: Handler, problem: str) -> str:
    """Why the handler does not load, with its place in the config."""
    if problem.startswith(("retry_on names", "The file ", "It ")):  # It loads, but `check` objects.
        return f"{handler.source}: {spell(('handlers', handler.name))}: {problem}."
    if handler.imported_by:
        return f"{handler.source}: cannot load the task {handler.name}: {problem}."
    key = spell(("handlers", handler.name, "call" if handler.call else "command"))
    what = f"cannot load {handler.call}" if handler.call else "cannot be run"
    fix = ""
    if problem.startswith("ModuleNotFoundError"):
        fix = " Check the name, daemon.python_path and daemon.python."
    return f"{handler.source}: {key}: {what}: {problem}.{fix}"
