"""The workers of one environment: started when batches wait, replaced when they wear."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from dataclasses import dataclass, field
from operator import attrgetter

from queued.config.settings import Config, Handler
from queued.logs import log
from queued.outcome import Kind, Outcome
from queued.supervisor.batch import Batch
from queued.supervisor.environment import Environment, Surroundings
from queued.supervisor.worker import Worker
from queued.system import processes

_MOST_STARTING = 4  # more would only slow each other, and a worker may come free meanwhile
_LOAD_TIMEOUT_S = 300
_LEAST_GROWTH_BYTES = 128 * 1024 * 1024
_LONGEST_RETRY_S = 30
_IS_ASYNC = attrgetter("is_async")


@dataclass
class Wear:
    jobs: int = 0
    names: set[str] = field(default_factory=set)
    # Its size after loading, plus what each handler's first job added: a model that is loaded on
    # first use is no leak.
    settled_bytes: int = 0
    loaded_children: frozenset[int] = frozenset()  # any new worker would have these too
    idle_since: float = field(default_factory=time.monotonic)


class Crew:
    def __init__(
        self,
        environment: Environment,
        handlers: list[Handler],
        config: Config,
        surroundings: Surroundings,
    ) -> None:
        self._environment = environment
        self._handlers = handlers
        self._config = config
        self._surroundings = surroundings
        self.kinds: dict[str, bool] = {}
        self.workers: dict[Worker, Wear] = {}
        self.idle: list[Worker] = []  # the last is the warmest
        self._shared: dict[str, Worker] = {}  # by queue, so that no queue blocks another's loop
        self._starting: set[Worker] = set()
        self._waiting: deque[Batch] = deque()
        self._probe: asyncio.Future[dict[str, str]] | None = None
        self._retry_at: dict[str, float] = {}
        self._retry_s = 1.0
        self.retired = False

    async def probe(self) -> dict[str, str]:
        """Starts a first worker, and returns why each handler that it lacks did not load."""
        self._probe = asyncio.get_running_loop().create_future()
        self._start_worker()
        return await self._probe

    def can_run(self, name: str) -> bool:
        """False while its code on disk is broken and no worker that has the old code is free."""
        return not self._is_broken(name) or any(
            name in (worker.kinds or ()) and not worker.leaving and not worker.runs_commands
            for worker in (*self.idle, *self._shared.values())
        )

    def _is_broken(self, name: str) -> bool:
        return name in self._retry_at and time.monotonic() < self._retry_at[name]

    def take(self, batch: Batch) -> None:
        self._waiting.append(batch)
        self._assign()

    def drop_waiting(self) -> None:
        while self._waiting:
            batch = self._waiting.pop()
            batch.slots.release(batch)

    def _assign(self) -> None:
        if not self._surroundings.may_start():
            return self.drop_waiting()
        needed: set[object] = set()
        hopeless = []
        for _ in range(len(self._waiting)):
            batch = self._waiting.popleft()
            if worker := self._worker_for(batch):
                self.workers[worker].jobs += len(batch.jobs)
                worker.run(batch)
            elif self._retry_at and any(self._is_broken(job.name) for job in batch.jobs):
                hopeless.append(batch)
            else:
                self._waiting.append(batch)
                needed.add(batch.slots.name if batch.shares else batch)
        for _ in range(min(len(needed), _MOST_STARTING) - len(self._starting)):
            self._start_worker()
        for batch in hopeless:
            batch.slots.release(batch)

    def _worker_for(self, batch: Batch) -> Worker | None:
        shared = self._shared.get(batch.slots.name) if batch.shares else None
        if shared and self._fits(shared, batch):
            return shared
        # An async job can use a sync worker, but never gives it back.
        alike_last = sorted(self.idle, key=_IS_ASYNC) if batch.is_async else self.idle
        fitting = (worker for worker in reversed(alike_last) if self._fits(worker, batch))
        if not (worker := next(fitting, None)):
            return None
        self.idle.remove(worker)
        if batch.shares:
            self._shared[batch.slots.name] = worker
        return worker

    def _fits(self, worker: Worker, batch: Batch) -> bool:
        if worker.leaving or (worker.is_async and not batch.is_async):
            return False
        most_jobs = self._config.daemon.max_jobs_per_worker
        if most_jobs and self.workers[worker].jobs + len(batch.jobs) > most_jobs:
            return False
        kinds = worker.kinds or {}
        return kinds == self.kinds or all(kinds.get(j.name) == batch.is_async for j in batch.jobs)

    def _start_worker(self) -> None:
        surroundings = self._surroundings
        try:
            worker = Worker(
                self,
                surroundings.children,
                str(self._config.daemon.python),
                self._environment.process_variables(self._config, surroundings),
                self._environment.load_order(self._config, self._handlers, surroundings.folder),
                self._config.log.handler_output and not surroundings.quiet,
            )
        except OSError as error:
            problem = f"no worker could be started with {self._config.daemon.python}: {error}"
            asyncio.get_running_loop().call_soon(self._loaded, self._all(problem))
            return
        self.workers[worker] = Wear()
        self._starting.add(worker)
        asyncio.get_running_loop().call_later(_LOAD_TIMEOUT_S, self._kill_if_loading, worker.pid)

    def _kill_if_loading(self, pid: int) -> None:
        for worker in self._starting:
            if worker.pid == pid:
                worker.kill(Outcome(Kind.TIMEOUT))

    def _all(self, problem: str) -> dict[str, str]:
        return dict.fromkeys((handler.name for handler in self._handlers), problem)

    def on_ready(self, worker: Worker, problems: dict[str, str]) -> None:
        assert worker.kinds is not None
        self._starting.remove(worker)
        self.kinds = worker.kinds | self.kinds
        for name, is_async in worker.kinds.items():
            if is_async != self.kinds[name]:
                problems[name] = "it has changed between def and async def; run `queued reload`"
        self.workers[worker].settled_bytes = worker.loaded_bytes
        self.workers[worker].loaded_children = frozenset(processes.children(worker.pid))
        self._rest(worker, worn=not worker.kinds)
        self._loaded(problems)

    def _loaded(self, problems: dict[str, str]) -> None:
        if self._probe and not self._probe.done():
            self._probe.set_result(problems)
        elif not problems:
            self._retry_at.clear()
            self._retry_s = 1
        else:
            self.on_broken(problems)
        self._assign()

    def on_broken(self, problems: dict[str, str]) -> None:
        if not all(map(self._is_broken, problems)):
            if time.monotonic() > max(self._retry_at.values(), default=0) + _LONGEST_RETRY_S:
                self._retry_s = 1  # a new breakage
            for name, problem in problems.items():
                log.error("handler.broken", handler=name, error=problem, retry_in_s=self._retry_s)
                self._retry_at[name] = time.monotonic() + self._retry_s
            self._retry_s = min(self._retry_s * 2, _LONGEST_RETRY_S)

    def on_batch_over(self, worker: Worker, batch: Batch, grown_bytes: int) -> None:
        wear = self.workers[worker]
        if batch.jobs[0].name not in wear.names:
            wear.names.add(batch.jobs[0].name)
            wear.settled_bytes += max(0, grown_bytes)
        if self._is_worn(worker, wear):
            worker.leaving = True
        if not worker.batches:
            self._rest(worker, worn=worker.leaving)
        if self._waiting:
            self._assign()

    def _is_worn(self, worker: Worker, wear: Wear) -> bool:
        most_jobs = self._config.daemon.max_jobs_per_worker
        limit = self._environment.memory_limit
        return bool(
            (most_jobs and wear.jobs >= most_jobs)
            or (limit and worker.resident_bytes - worker.loaded_bytes > limit / 4)
            # What a job has left would count against the next.
            or (limit and not wear.loaded_children.issuperset(processes.children(worker.pid)))
            or worker.resident_bytes - wear.settled_bytes
            > max(_LEAST_GROWTH_BYTES, wear.settled_bytes / 2)
        )

    def _rest(self, worker: Worker, *, worn: bool) -> None:
        self._unshare(worker)
        if worn or self.retired:
            worker.dismiss()
        else:
            self.workers[worker].idle_since = time.monotonic()
            self.idle.append(worker)

    def _unshare(self, worker: Worker) -> None:
        if self._shared:
            self._shared = {name: w for name, w in self._shared.items() if w is not worker}

    def dismiss(self, worker: Worker) -> None:
        self.idle.remove(worker)
        worker.dismiss()

    def replace_untidy(self) -> None:
        """A worker adopts its jobs' orphans, but cannot reap them without taking the exit statuses
        that handlers are waiting for. Its own end clears them away."""
        for worker in self.workers.keys() - self._starting:  # or none might ever get to a job
            if sum(map(processes.is_zombie, processes.children(worker.pid))) > (
                100 if worker.batches else 0
            ):
                worker.leaving = True
                if worker in self.idle:
                    self.dismiss(worker)

    def before_blame(self) -> None:
        """If the lease has run out, it was the warden that killed the worker."""
        self._surroundings.may_start()

    def on_gone(self, worker: Worker, cause: str) -> None:
        wear = self.workers.pop(worker)
        self._unshare(worker)
        if worker in self.idle:
            self.idle.remove(worker)
        if worker in self._starting:
            self._starting.remove(worker)
            self._loaded(self._all(f"its worker ended while loading: it {cause}"))
        elif not wear.names and (names := self._never_begun(worker)):
            # The next would fare no better, and no attempt is spent that would end the round.
            self._loaded(dict.fromkeys(names, f"its worker ended before its first job: it {cause}"))
        elif self._waiting:
            self._assign()

    def _never_begun(self, worker: Worker) -> list[str]:
        """The handlers that a dead worker had jobs of, if it began none and we did not end it."""
        batches = worker.batches.values()
        ours_to_end = self.retired or not self._surroundings.may_start()
        if ours_to_end or any(batch.since is not None for batch in batches):
            return []
        return [job.name for batch in batches for job in batch.jobs]

    def retire(self) -> None:
        """Running jobs finish, and then their workers leave."""
        self.retired = True
        self.drop_waiting()
        for worker in list(self.idle):
            self.dismiss(worker)
