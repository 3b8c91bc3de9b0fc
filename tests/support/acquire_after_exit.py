"""Asks a pool for a worker while its only worker's exit is in the inbox, and prints the answer.

It is a program, because the pool reaps every child of its process.
"""

import asyncio
import os
import signal
from pathlib import Path

from queued.config.load import load
from queued.supervisor import commands, events
from queued.supervisor.children import Children
from queued.supervisor.workers.pool import WorkerPool
from queued.system import processes
from queued.system.inbox import Inbox


async def next_event(inbox, kind):
    while True:
        for event in inbox.drain():
            if isinstance(event, kind):
                return event
        await inbox.sleep()


async def main():
    config, children, inbox = load(Path("queued.toml")), Children(), Inbox()
    pool = WorkerPool(children, inbox, Path.cwd(), None)
    preparing = asyncio.create_task(pool.prepare(config, config.handlers))
    pool.observe(await next_event(inbox, events.WorkerLoaded))
    pool.activate(routes := await preparing)
    [worker_pid] = processes.children(os.getpid())
    os.kill(worker_pid, signal.SIGKILL)
    await next_event(inbox, events.WorkerExited)
    pool.carry_out(commands.AcquireWorker(1, routes["echo"].group, {"echo"}, 1, False, None))
    print(*(type(event).__name__ for event in inbox.drain()))
    pool.activate({})
    await children.end_all()


if __name__ == "__main__":
    asyncio.run(main())
