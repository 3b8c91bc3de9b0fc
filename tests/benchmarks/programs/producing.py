"""The producers' loops, the same for every Python queue. with_graphile.mjs has their twins."""

import asyncio
import inspect
import random
import time

BATCH = 1000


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
