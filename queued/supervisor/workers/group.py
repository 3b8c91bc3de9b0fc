"""The workers of one environment: started when batches wait, and replaced when they leak."""

from __future__ import annotations

import asyncio
import json
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import chain
from math import inf

from queued.errors import QueuedError
from queued.logs import log
from queued.protocol.messages import BatchEnded, Loaded
from queued.supervisor import events
from queued.supervisor.children import Children
from queued.supervisor.commands import AcquireWorker
from queued.supervisor.events import Event
from queued.supervisor.workers.broken import BrokenHandlers
from queued.supervisor.workers.environment import Environment
from queued.supervisor.workers.process import Launcher, WorkerProcess
from queued.supervisor.workers.usage import WorkerUsage
from queued.system.inbox import Inbox


class GroupState(Enum):
    PREPARING = auto()  # Its problems are raised by `WorkerPool.prepare`, and not logged.
    ACTIVE = auto()
    BEING_REPLACED = auto()  # It avoids starting workers, which would load the next version.
    RETIRED = auto()


@dataclass(eq=False)
class Worker:
    process: WorkerProcess
    usage: WorkerUsage
    handlers: set[str] = field(default_factory=set)  # those that it may be given
    code_versions: str = "{}"
    batches: set[int] = field(default_factory=set)
    sharing_key: str | None = None
    is_async: bool = False  # Once it has had an async batch, it takes no others.
    retiring: bool = False  # It takes no more batches, and exits after those that it has.
    used_at: float = field(default_factory=time.monotonic)


class WorkerGroup:
    def __init__(
        self,
        environment: Environment,
        launcher: Launcher,
        max_jobs_per_worker: int | None,
        children: Children,
        inbox: Inbox[Event],
    ) -> None:
        self._environment = environment
        self._launcher = launcher
        self.names = list(launcher.load.handlers)
        self._max_jobs = max_jobs_per_worker or inf
        self._children = children
        self._inbox = inbox
        self.workers: dict[int, Worker] = {}
        self.idle: dict[Worker, None] = {}  # an ordered set, with the most recently used last
        self._assigned: dict[int, Worker] = {}  # by batch
        self._shared: dict[str, Worker] = {}
        self._loading: set[Worker] = set()
        # Each entry needs one worker: its key is a sharing key, or the number of its one batch.
        self._waiting: dict[str | int, deque[AcquireWorker]] = {}
        self._loads_ended = asyncio.Event()
        self._code_versions = "{}"  # It is large, so workers that agree share it.
        self.is_async: dict[str, bool] = {}
        self.load_s = 0.0
        self.lost_threads: list[str] = []
        self.broken = BrokenHandlers()
        self.state = GroupState.PREPARING

    @property
    def active(self) -> bool:
        return self.state in (GroupState.ACTIVE, GroupState.BEING_REPLACED)

    async def load(self, count: int = 1) -> None:
        """Starts workers until it has so many, or until one cannot load a handler."""
        missing = count - len(self.idle)
        while self.state is not GroupState.RETIRED:
            if self.broken.problems or not (missing > 0 or self._loading):
                return
            if missing > 0 and len(self._loading) < self._launcher.max_loading:
                missing -= 1
                self._start_worker()
            else:
                self._loads_ended.clear()
                await self._loads_ended.wait()
        raise QueuedError("The daemon is stopping.")

    def unavailable(self) -> set[str]:
        """The broken handlers that no free worker has the old code of."""
        names = self.broken.backing_off()
        for worker in (*self.idle, *self._shared.values()) if names else ():
            names -= worker.handlers
        return names

    def acquire(self, request: AcquireWorker) -> None:
        key = request.sharing_key or request.batch
        self._waiting.setdefault(key, deque()).append(request)
        self._serve(key)
        if key in self._waiting:
            self._inbox.put(events.WorkerPending(request.batch))
            self._start_workers()

    def _serve(self, key: str | int) -> None:
        requests = self._waiting[key]
        while requests:
            if self.active and (worker := self._worker_for(requests[0])):
                self._assign(worker, requests.popleft())
            elif not self.active or not self.broken.backing_off().isdisjoint(requests[0].handlers):
                self._inbox.put(events.WorkerUnavailable(requests.popleft().batch))
            else:
                return
        del self._waiting[key]

    def _serve_all(self) -> None:
        for key in list(self._waiting):
            self._serve(key)
        self._start_workers()

    def _worker_for(self, request: AcquireWorker) -> Worker | None:
        candidates: Iterable[Worker] = (w for w in reversed(self.idle) if not w.is_async)
        if request.is_async:  # A worker stays async for good, so sync workers are tried last.
            shared = self._shared.get(request.sharing_key or "")
            idle_async = (w for w in reversed(self.idle) if w.is_async)
            candidates = chain([shared] if shared else [], idle_async, candidates)
        for worker in candidates:
            has_room = worker.usage.jobs + request.job_count <= self._max_jobs
            if has_room and request.handlers <= worker.handlers and not worker.process.has_exited:
                return worker
        return None

    def _assign(self, worker: Worker, request: AcquireWorker) -> None:
        self._stop_offering(worker)
        if request.sharing_key:
            self._shared[request.sharing_key] = worker
        self._assigned[request.batch] = worker
        worker.batches.add(request.batch)
        worker.sharing_key, worker.is_async = request.sharing_key, request.is_async
        worker.used_at = time.monotonic()
        worker.usage.jobs += request.job_count
        self._inbox.put(events.WorkerAssigned(request.batch, worker.process.id))

    def release(self, request: AcquireWorker, ended: BatchEnded | None) -> None:
        """The batch has ended, or will not be started."""
        if not (worker := self._assigned.pop(request.batch, None)):
            key = request.sharing_key or request.batch
            if request in self._waiting.get(key, ()):
                self._waiting[key].remove(request)
                self._serve(key)
            return
        worker.batches.remove(request.batch)
        if ended is not None:
            worker.usage.after_batch(request.handlers, ended.resident_bytes)
            worker.retiring |= ended.is_spent
        if worker.retiring or worker.usage.jobs >= self._max_jobs or worker.usage.has_leaked():
            self.retire(worker)
        elif not worker.batches:
            self._make_idle(worker)
        if self._waiting and not worker.batches:
            self._serve(next(iter(self._waiting)))
            if not worker.batches:  # The oldest request has not taken it.
                self._serve_all()

    def _make_idle(self, worker: Worker) -> None:
        self._stop_offering(worker)
        worker.used_at = time.monotonic()
        self.idle[worker] = None

    def retire(self, worker: Worker) -> None:
        worker.retiring = True
        self._stop_offering(worker)
        if not worker.batches:
            worker.process.dismiss()

    def _stop_offering(self, worker: Worker) -> None:
        self.idle.pop(worker, None)
        if worker.sharing_key and self._shared.get(worker.sharing_key) is worker:
            del self._shared[worker.sharing_key]

    def retire_all(self) -> None:
        self.state = GroupState.RETIRED
        self._launcher.close()
        for worker in list(self.workers.values()):
            self.retire(worker)
        self._serve_all()

    def _start_workers(self) -> None:
        is_replaced = self.state is GroupState.BEING_REPLACED
        if is_replaced and not all(worker.retiring for worker in self.workers.values()):
            return
        for _ in range(min(len(self._waiting), self._launcher.max_loading) - len(self._loading)):
            self._start_worker()

    def _start_worker(self) -> None:
        try:
            process = WorkerProcess(self._launcher, self._children, self._inbox)
        except OSError as error:
            self._mark_broken(dict.fromkeys(self.names, f"no worker could be started: {error}"))
            for key in list(self._waiting):
                self._serve(key)
        else:
            worker = Worker(process, WorkerUsage(self._environment))
            self.workers[process.id] = worker
            self._loading.add(worker)

    def _mark_broken(self, problems: dict[str, str]) -> None:
        if self.active:
            self.broken.add(problems)
        else:
            self.broken.problems.update(problems)

    def on_loaded(self, worker: Worker, loaded: Loaded) -> None:
        self._loading.discard(worker)
        self._loads_ended.set()
        if worker.retiring:
            return
        self.is_async = loaded.is_async | self.is_async
        changed = [name for name in loaded.is_async if loaded.is_async[name] != self.is_async[name]]
        problem = "it has changed between def and async def; run `queued reload`"
        problems = loaded.problems | dict.fromkeys(changed, problem)
        worker.usage.after_load(worker.process.pid, loaded)
        self.load_s = time.monotonic() - worker.used_at
        self.lost_threads = sorted(loaded.lost_threads)
        worker.handlers = loaded.is_async.keys() - problems.keys()
        if loaded.code_versions != self._code_versions:
            self._code_versions = loaded.code_versions
        worker.code_versions = self._code_versions
        self.broken.discard(worker.handlers)
        self._mark_broken(problems)
        self._make_idle(worker)
        self._supersede_old_code(worker)
        self._serve_all()

    def _supersede_old_code(self, loaded: Worker) -> None:
        """Where two workers differ in code, the older keeps only what the newer could not load."""
        change = None
        for other in [w for w in self.workers.values() if not (w.retiring or w in self._loading)]:
            old, new = sorted((other, loaded), key=lambda worker: worker.process.id)
            path = _changed_path(old.code_versions, new.code_versions)
            if path and not old.handlers.isdisjoint(new.handlers):
                change = {"handlers": sorted(new.handlers), "path": path}
                old.handlers -= new.handlers
                old.process.halt(old.batches)
            if not old.handlers:
                self.retire(old)
        if change:
            log.warning("handler.code_changed", **change)
            while self._loading:  # These may have read either version.
                self.retire(self._loading.pop())

    def on_command_failed(self, worker: Worker, name: str, error: str) -> None:
        self.retire(worker)  # A new worker looks for the program again.
        self.broken.add({name: error})
        for other in self.workers.values():
            other.handlers.discard(name)

    def on_exited(self, worker: Worker, exited: events.WorkerExited) -> None:
        del self.workers[exited.worker]
        for batch in worker.batches:
            del self._assigned[batch]
        self._stop_offering(worker)
        was_loading = worker in self._loading
        self._loading.discard(worker)
        self._loads_ended.set()
        last_lines = exited.diagnostics.partition("\n")[2][-500:]
        cause = f"{exited.cause}: {last_lines}" if last_lines else exited.cause
        if not worker.retiring and was_loading:
            self._mark_broken(
                dict.fromkeys(self.names, f"its worker ended while loading: it {cause}")
            )
        elif not worker.retiring:
            # No attempt is spent on this, so nothing else would stop it from repeating at once.
            problem = f"its worker ended before its first job: it {cause}"
            self._mark_broken(dict.fromkeys(exited.unstarted_handlers, problem))
        self._serve_all()

    def maintain(self) -> None:
        for worker in list(self.workers.values()):
            in_service = not worker.retiring and worker not in self._loading
            if in_service and worker.usage.has_zombies(busy=bool(worker.batches)):
                self.retire(worker)
        if self.broken.problems and not (self.broken.backing_off() or self._loading):
            self._start_worker()  # It finds out whether they have been mended.
        self._serve_all()


def _changed_path(old_versions: str, new_versions: str) -> str | None:
    if old_versions == new_versions:
        return None
    old, new = json.loads(old_versions), json.loads(new_versions)
    changed = (path for path, version in new.items() if old.get(path, version) != version)
    return next(changed, None)
