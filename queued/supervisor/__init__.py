"""The daemon: one event loop that alone talks to PostgreSQL and systemd, and runs no user code."""

from __future__ import annotations

import asyncio
import gc
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from queued import logs
from queued.config.locate import Database
from queued.config.settings import Config
from queued.supervisor.children import Children
from queued.supervisor.daemon import Daemon
from queued.supervisor.environment import Surroundings
from queued.supervisor.pool import Pool
from queued.system import processes


def run(
    config: Config,
    database: Database,
    *,
    queues: Sequence[str] = (),
    once: bool = False,
    for_people: bool = False,
    state_dir: Path | None = None,
    on_ready: Callable[[], None] | None = None,
) -> None:
    """Returns after a clean stop. It reaps every child of this process."""
    logs.configure(config.log.level, for_people=for_people)
    processes.allow_many_descriptors()  # each worker takes four
    gc.freeze()  # the libraries' objects stay for good, and need not be looked at again
    gc.set_threshold(20_000)  # a batch makes thousands of objects, none of them in a cycle

    async def serve() -> None:
        await Daemon(
            config, database, queues, once=once, for_people=for_people, state_dir_override=state_dir
        ).run(on_ready)

    try:
        asyncio.run(serve())
    finally:
        logs.flush(2)


def check(config: Config) -> None:
    """Loads every handler as the daemon would. Raises ConfigError with all that is wrong."""

    async def load(folder: Path) -> None:
        children = Children()
        pool = Pool(config, config.handlers, Surroundings(children, folder, None, quiet=True))
        try:
            await pool.probe()
        finally:
            pool.retire()
            await children.end_all()

    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(load(Path(folder)))
