"""The queues that a daemon serves, and the pool of workers that they draw on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from queued.config.files import suggest
from queued.config.settings import Config, Handler
from queued.errors import ConfigError
from queued.outcome import Kind, Outcome
from queued.supervisor.batch import Batch, Claimed
from queued.supervisor.pool import Pool
from queued.supervisor.queue import Queue


def served(config: Config, only_queues: Sequence[str]) -> tuple[list[str], dict[str, Handler]]:
    """The queues that `--queue` leaves, and their handlers."""
    for name in only_queues:
        if name not in config.queues:
            fix = suggest(name, config.queues, f"add a [queues.{name}] table.")
            raise ConfigError(f'--queue: {config.path} has no queue named "{name}": {fix}')
    names = list(only_queues or config.queues)
    return names, {name: h for name, h in config.handlers.items() if h.queue in names}


class Floor:
    def __init__(self, pool: Pool, make_queue: Callable[[str], Queue]) -> None:
        self.pool = pool
        self._make_queue = make_queue
        self.queues: dict[str, Queue] = {}

    def arrange(self, config: Config, names: Sequence[str], pool: Pool) -> None:
        """Queues that are left out, and a pool that is replaced, finish their running jobs."""
        old_pool, self.pool = self.pool, pool
        for name in names:
            if name not in self.queues:
                self.queues[name] = self._make_queue(name)
        for name, queue in self.queues.items():
            settings = config.queues[name] if name in names else None
            queue.configure(settings, pool, config.daemon.max_jobs_per_worker)
        if old_pool is not pool:
            old_pool.retire()

    def close(self) -> None:
        for queue in self.queues.values():
            queue.configure(None, self.pool, None)
        self.pool.retire()

    def batches(self) -> list[Batch]:
        return [batch for queue in self.queues.values() for batch in queue.batches]

    def held(self) -> Iterator[Claimed]:
        for queue in self.queues.values():
            yield from queue.backlog
        for batch in self.batches():
            yield from batch.jobs[batch.position :]

    def abandon(self, reason: str) -> None:
        for queue in self.queues.values():
            queue.give_back()
        for crew in set(self.pool.crew_of.values()):
            crew.drop_waiting()
        for batch in self.batches():
            if batch.worker:
                batch.worker.kill(Outcome(Kind.ABANDONED, error=reason))
