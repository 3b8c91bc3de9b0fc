"""The daemon: one event loop that alone talks to PostgreSQL and systemd, and runs no user code."""

from __future__ import annotations

import asyncio
import gc
import secrets
from pathlib import Path

from queued import logs
from queued.config.locate import Database
from queued.config.settings import Config
from queued.supervisor.children import Children
from queued.supervisor.daemon import Daemon, RunOptions
from queued.supervisor.events import Event
from queued.supervisor.workers.discovery import with_tasks
from queued.supervisor.workers.pool import LoadReport, WorkerPool
from queued.system import processes
from queued.system.inbox import Inbox

__all__ = ["LoadReport", "RunOptions", "check", "run", "with_tasks"]


def run(config: Config, database: Database, options: RunOptions) -> None:
    """Returns after a clean stop. It reaps every child of this process."""
    logs.configure(config.log.level, for_people=options.for_people)
    processes.allow_many_descriptors()  # Each worker takes five.
    gc.freeze()  # The libraries' objects stay for good, and need not be looked at again.
    gc.set_threshold(20_000)  # A claim makes thousands of objects, none of them in a cycle.

    async def serve() -> None:
        await Daemon(config, database, options).run()

    try:
        asyncio.run(serve())
    finally:
        logs.flush(2)


def check(config: Config) -> list[LoadReport]:
    """Loads every handler as the daemon would. Raises ConfigError with all that is wrong."""
    config = with_tasks(config)

    async def load(folder: Path) -> list[LoadReport]:
        children, inbox = Children(), Inbox[Event]()
        pool = WorkerPool(children, inbox, folder, None)
        loading = asyncio.create_task(pool.prepare(config, config.handlers))
        loading.add_done_callback(lambda _: inbox.wake())
        try:
            while not loading.done():
                await inbox.sleep()
                for event in inbox.drain():
                    pool.observe(event)
            await loading
            return pool.load_reports()
        finally:
            pool.activate({})
            await children.end_all()

    # A check writes nothing, so its folder need not exist. The name marks its processes.
    return asyncio.run(load(Path("/nonexistent", secrets.token_hex(8))))
