"""The persistent program of the chaos run. It traces itself as the handlers of workload.py do."""

import json
import os
import sys
import time
from types import SimpleNamespace

from workload import _note, _running


def send(**fields):
    os.write(3, json.dumps(fields).encode() + b"\n")


def perform(job, run):
    """Returns the answer that ends the job."""
    act = job.payload.get("act")
    for number in range(job.payload.get("steps", 0)):
        if str(number) not in job.steps:
            _note(f"began:{number}", job, run)
            send(step=str(number), data=number)
    time.sleep(job.payload.get("seconds", 0))
    if act == "crash" and job.attempt == 1:
        os._exit(3)
    if act == "garbage" and job.attempt == 1:
        os.write(3, b"garbage\n")
        time.sleep(600)
    if act == "flaky" and job.attempt == 1:
        return {"success": False, "retry": True}
    if "steps" in job.payload and "rest" not in job.steps:
        _note("began:rest", job, run)
        return {"sleep": "rest", "duration": "100ms"}
    print("a line of output", flush=True)
    return {"success": True, "data": run}


for line in sys.stdin:
    job = SimpleNamespace(**json.loads(line))
    with _running(job.payload, job) as run:
        answer = perform(job, run)
    send(**answer)
    if job.payload.get("act") == "answer twice":
        send(success=True, data="for the job before")
    elif job.payload.get("act") == "exit":
        break
