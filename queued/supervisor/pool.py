"""All the workers of one configuration. A reload makes a new pool and retires the old one."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict

from queued.config.files import spell
from queued.config.settings import Config, Handler
from queued.errors import ConfigError
from queued.supervisor.crew import Crew
from queued.supervisor.environment import Environment, Surroundings

_IDLE_FOR_S = 30
# Kept however long they idle, for a prompt start and to hold good code through a bad deploy.
_KEPT_WARM = 3
_PROBES_AT_ONCE = 4


class Pool:
    def __init__(
        self, config: Config, handlers: dict[str, Handler], surroundings: Surroundings
    ) -> None:
        self.handlers = handlers
        alike = defaultdict(list)
        for handler in handlers.values():
            alike[Environment.of(handler)].append(handler)
        self._crews = [Crew(key, group, config, surroundings) for key, group in alike.items()]
        self.crew_of = {
            handler.name: crew
            for crew, group in zip(self._crews, alike.values(), strict=True)
            for handler in group
        }

    async def probe(self) -> None:
        """Loads every handler once. Raises ConfigError with all that do not load."""
        turns = asyncio.Semaphore(_PROBES_AT_ONCE)
        problems: dict[str, str] = {}

        async def probe(crew: Crew) -> None:
            async with turns:
                problems.update(await crew.probe())
                self.trim(idle_for_s=0)

        await asyncio.gather(*map(probe, self._crews))
        if problems:
            lines = [
                _explain(h, problems[name]) for name, h in self.handlers.items() if name in problems
            ]
            raise ConfigError("\n".join(lines))

    def trim(self, idle_for_s: float = _IDLE_FOR_S) -> None:
        idle = [(crew.workers[w].idle_since, crew, w) for crew in self._crews for w in crew.idle]
        warm: set[tuple[Crew, bool]] = set()
        for since, crew, worker in sorted(idle, key=lambda entry: -entry[0]):
            if len(warm) < _KEPT_WARM and (crew, worker.is_async) not in warm:
                warm.add((crew, worker.is_async))
            elif time.monotonic() - since >= idle_for_s:
                crew.dismiss(worker)
        for crew in self._crews:
            crew.replace_untidy()

    def retire(self) -> None:
        for crew in self._crews:
            crew.retire()


def _explain(handler: Handler, problem: str) -> str:
    key = spell(("handlers", handler.name, "call" if handler.call else "command"))
    what = f"cannot load {handler.call}" if handler.call else "cannot be run"
    fix = ""
    if problem.startswith("ModuleNotFoundError"):
        fix = " Check the name, daemon.python_path and daemon.python."
    return f"{handler.source}: {key}: {what}: {problem}.{fix}"
