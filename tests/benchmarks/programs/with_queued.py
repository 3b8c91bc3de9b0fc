"""queued's producer: with_queued.py sync|async one|bulk|paced JOBS

It runs on uvloop, as PgQueuer's does.
"""

import sys

import uvloop
from producing import produce

import queued


async def main(kind, mode, jobs):
    client = queued.AsyncClient() if kind == "async" else queued.Client()
    await produce(mode, int(jobs), client.enqueue, client.enqueue_many)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
