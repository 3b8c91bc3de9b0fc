"""Handlers that print and log."""

import logging
import os
import signal
import threading
import time
from pathlib import Path

from queued.model import calling_job

_next_job_runs, _leftover_spoke = threading.Event(), threading.Event()


class Unprintable:
    def __repr__(self):
        raise RuntimeError


def one_line(payload, job):
    print("I am", job.id)


def records(payload, job):
    cycle = []
    cycle.append(cycle)
    job.log.info("%d done", 2, rows=3, share="5%", name="n", level=1, job_id=0, method_name="m")
    odd = {"bad": Unprintable(), "nan": float("nan"), "big": 10**5000, "text": "\0\ud800"}
    try:
        raise ValueError("why")
    except ValueError:
        logging.getLogger("shop").critical(
            "two\nlines", exc_info=True, extra={"ids": [1, {"a": None}], "cycle": cycle, **odd}
        )


def flood_and_crash(payload, job):
    for number in range(5000):
        print(f"é {job.attempt} {number}")
    os.kill(os.getpid(), signal.SIGKILL)


def gated(payload):
    print("before \x1b[2J")
    while not Path("gate").exists():
        time.sleep(0.01)
    print("after", end="")


def _in_a_thread(word):
    thread = threading.Thread(target=lambda: print(word, calling_job.find().id))
    thread.start()
    thread.join()


def _leftover():
    _next_job_runs.wait()
    print("leftover", calling_job.find().id)
    _in_a_thread("its child")
    _leftover_spoke.set()


def threads(payload):
    if payload["first"]:
        threading.Thread(target=_leftover, daemon=True).start()
    else:
        _in_a_thread("own")
        _next_job_runs.set()
        _leftover_spoke.wait()
