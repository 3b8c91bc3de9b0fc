"""Celery on Redis: with_celery.py work defaults|tuned | load | one|bulk|paced JOBS"""

import asyncio
import os
import sys

import tally
from celery import Celery
from producing import HANDLERS, load_by_runs, produce

app = Celery("bench", broker=f"redis+socket://{os.environ['BENCH_REDIS']}")


def noop(n):
    tally.tick()


for handler in HANDLERS:
    app.task(name=handler)(noop)


@app.task(name="stamp")
def stamp(sent):
    tally.stamp(sent)


def enqueue(name, payload):
    app.tasks[name].delay(**payload)


def enqueue_many(name, payloads):
    # Celery has no bulk call; holding one producer is the nearest thing.
    with app.producer_or_acquire() as producer:
        for payload in payloads:
            app.tasks[name].apply_async(kwargs=payload, producer=producer)


def main(mode, argument=None):
    if mode == "work":
        tuning = ["--pool=solo", "--prefetch-multiplier=64"] if argument == "tuned" else []
        app.worker_main(["worker", f"--hostname=bench{os.getpid()}", *tuning])
    elif mode == "load":
        asyncio.run(load_by_runs(enqueue_many))
    else:
        asyncio.run(produce(mode, int(argument), enqueue, enqueue_many))


if __name__ == "__main__":
    main(*sys.argv[1:])
