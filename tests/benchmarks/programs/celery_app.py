"""One Celery application, on Redis or on queued: celery_app.py work [OPTION...] | load JOBS"""

import os
import sys
import time

import tally
from celery import Celery

app = Celery("bench")
if socket := os.environ.get("BENCH_REDIS"):
    app.conf.broker_url = results = f"redis+socket://{socket}"
else:
    app.conf.broker_transport, results = "queued.celery:Transport", "queued.celery:Backend"
app.conf.task_acks_late = "late" in os.environ["BENCH_CELERY"]
if "results" in os.environ["BENCH_CELERY"]:
    app.conf.result_backend = results


@app.task(name="noop")
def noop(n):
    tally.tick()
    return n


def main(mode, *arguments):
    if mode == "work":
        app.worker_main(["worker", f"--hostname=bench{os.getpid()}", *arguments])
        return
    noop.delay(0)
    began = time.monotonic()
    for n in range(1, int(arguments[0])):
        noop.delay(n)
    print(time.monotonic() - began)


if __name__ == "__main__":
    main(*sys.argv[1:])
