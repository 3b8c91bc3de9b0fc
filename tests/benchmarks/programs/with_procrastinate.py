"""with_procrastinate.py install | work defaults|tuned | load | one|bulk|paced JOBS"""

import asyncio
import sys

import procrastinate
import tally
from producing import HANDLERS, load_by_runs, produce

app = procrastinate.App(connector=procrastinate.PsycopgConnector())


async def noop(n):
    tally.tick()


for handler in HANDLERS:
    app.task(name=handler)(noop)


@app.task(name="stamp")
async def stamp(sent):
    tally.stamp(sent)


def enqueue(name, payload):
    return app.tasks[name].defer_async(**payload)


def enqueue_many(name, payloads):
    return app.tasks[name].batch_defer_async(*payloads)


async def main(mode, argument=None):
    async with app.open_async():
        if mode == "install":
            await app.schema_manager.apply_schema_async()
        elif mode == "work":
            await app.run_worker_async(**({"concurrency": 10} if argument == "tuned" else {}))
        elif mode == "load":
            await load_by_runs(enqueue_many)
        else:
            await produce(mode, int(argument), enqueue, enqueue_many)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
