"""What a worker has used, and when that is a reason to replace it or to stop its job."""

from __future__ import annotations

from collections.abc import Collection

from queued.protocol.messages import Loaded
from queued.supervisor.workers.environment import Environment
from queued.system import processes

_MIN_LEAK_BYTES = 128 * 1024 * 1024
_MAX_ZOMBIES_WHILE_BUSY = 100


class WorkerUsage:
    def __init__(self, environment: Environment) -> None:
        self._pid = 0  # It is known once the worker has loaded.
        self._memory_limit = environment.memory_limit
        self._runs_commands = environment.for_commands
        self._keeps_memory = not environment.for_commands or bool(environment.persistent_command)
        self._loaded_bytes = self._resident_bytes = self._inherited_bytes = 0
        # The size after loading, plus what each handler's first job added. A model that is loaded
        # on first use is no leak.
        self._expected_bytes = 0
        self._loaded_children: set[int] = set()  # A new worker would have these too.
        self.jobs = 0
        self.handlers: set[str] = set()

    def after_load(self, pid: int, loaded: Loaded) -> None:
        self._pid, self._inherited_bytes = pid, loaded.inherited_bytes
        self._loaded_bytes = self._resident_bytes = self._expected_bytes = loaded.resident_bytes
        self._loaded_children = set(processes.children(self._pid))

    def after_batch(self, handlers: Collection[str], resident_bytes: int) -> None:
        if not self.handlers.issuperset(handlers):
            self.handlers.update(handlers)
            self._expected_bytes += max(0, resident_bytes - self._resident_bytes)
        self._resident_bytes = resident_bytes

    def has_leaked(self) -> bool:
        leaked_bytes = self._resident_bytes - self._expected_bytes
        if leaked_bytes > max(_MIN_LEAK_BYTES, self._expected_bytes / 2):
            return True
        # Under a limit, what one job has left would count against the next.
        return self._memory_limit is not None and (
            self._resident_bytes - self._loaded_bytes > self._memory_limit / 4
            or not self._loaded_children.issuperset(processes.children(self._pid))
        )

    def has_zombies(self, *, busy: bool) -> bool:
        """A worker adopts its jobs' orphans, but cannot reap them without taking the exit statuses
        that handlers are waiting for. Only replacing it clears them away."""
        zombies = sum(map(processes.is_zombie, processes.children(self._pid)))
        return zombies > (_MAX_ZOMBIES_WHILE_BUSY if busy else 0)

    def exceeds_memory_limit(self) -> bool:
        """A job is not charged for what earlier ones left or for what its worker has inherited
        from a template, nor a command for the worker itself."""
        if (limit := self._memory_limit) is None:
            return False
        pids = processes.tree([self._pid])
        if self._runs_commands:
            del pids[0]
        if self._keeps_memory:
            limit += self._inherited_bytes + max(0, self._resident_bytes - self._loaded_bytes)
        if sum(map(processes.resident_bytes, pids)) <= limit:
            return False
        if len(pids) == 1 or sum(map(processes.proportional_bytes, pids)) > limit:
            return True
        # The PSS holds only a share of the inherited pages, though the limit allows for them all.
        return bool(self._inherited_bytes) and (
            processes.resident_bytes(self._pid) + sum(map(processes.private_bytes, pids[1:]))
            > limit
        )
