"""The producers' loops, the same for every Python queue. with_graphile.mjs has their twins."""

import asyncio
import inspect
import json
import os
import random
import time
from itertools import groupby
from operator import itemgetter
from pathlib import Path

BATCH = 1000
HANDLERS = os.environ.get("BENCH_HANDLERS", "").split()


async def load(enqueue_mixed):
    """Store the jobs of backlog.json, by a call that takes a list of (name, payload)."""
    backlog = json.loads(Path("backlog.json").read_text())
    jobs = [
        (run["name"], {"n": run["first"] + n} | backlog["fields"])
        for run in backlog["runs"]
        for n in range(run["length"])
    ]
    for start in range(0, len(jobs), BATCH):
        await _call(enqueue_mixed, jobs[start : start + BATCH])


async def load_by_runs(enqueue_many):
    """Like `load`, for a queue whose bulk call takes the jobs of one handler."""

    async def enqueue_mixed(jobs):
        for name, run in groupby(jobs, itemgetter(0)):
            await _call(enqueue_many, name, [payload for _, payload in run])

    await load(enqueue_mixed)


async def produce(mode, jobs, enqueue, enqueue_many):
    """Print the seconds that `jobs` enqueues take, after one untimed call that connects."""
    await _call(enqueue, "noop", {"n": -1})
    gaps = random.Random(1)
    began = time.monotonic()
    if mode == "bulk":
        for start in range(0, jobs, BATCH):
            payloads = [{"n": n} for n in range(start, min(start + BATCH, jobs))]
            await _call(enqueue_many, "noop", payloads)
    elif mode == "one":
        for n in range(jobs):
            await _call(enqueue, "noop", {"n": n})
    else:
        for _ in range(jobs):
            # Uneven, so that no queue's polling can fall into step with the producer.
            await asyncio.sleep(gaps.uniform(0.005, 0.015))
            await _call(enqueue, "stamp", {"sent": time.monotonic()})
    print(time.monotonic() - began)


async def _call(function, *arguments):
    result = function(*arguments)
    if inspect.isawaitable(result):
        await result
