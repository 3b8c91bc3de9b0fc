"""PgQueuer: with_pgqueuer.py install | work defaults|tuned | load | one|bulk|paced JOBS

On asyncpg and uvloop even at its defaults, since its own `pgq run` picks uvloop.
"""

import json
import os
import sys

import asyncpg
import tally
import uvloop
from pgqueuer import AsyncpgDriver, PgQueuer, Queries
from producing import HANDLERS, load, produce


async def work(driver, settings):
    queue = PgQueuer(driver)

    async def noop(job):
        tally.tick()

    for name in HANDLERS:
        queue.entrypoint(name, concurrency_limit=int(os.environ["BENCH_MAX_RUNNING"]))(noop)

    @queue.entrypoint("stamp")
    async def stamp(job):
        tally.stamp(json.loads(job.payload)["sent"])

    await queue.run(**({"batch_size": 1000} if settings == "tuned" else {}))


async def main(mode, argument=None):
    driver = AsyncpgDriver(await asyncpg.connect())
    queries = Queries(driver)

    def enqueue(name, payload):
        return queries.enqueue(name, json.dumps(payload).encode())

    def enqueue_many(name, payloads):
        encoded = [json.dumps(payload).encode() for payload in payloads]
        return queries.enqueue([name] * len(encoded), encoded, [0] * len(encoded))

    def enqueue_mixed(jobs):
        encoded = [json.dumps(payload).encode() for _, payload in jobs]
        return queries.enqueue([name for name, _ in jobs], encoded, [0] * len(jobs))

    if mode == "install":
        await queries.install()
    elif mode == "work":
        await work(driver, argument)
    elif mode == "load":
        await load(enqueue_mixed)
    else:
        await produce(mode, int(argument), enqueue, enqueue_many)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
