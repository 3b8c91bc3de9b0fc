"""Handlers for the tests. Each works in its app's folder, and traces what it does there."""

import asyncio
import ctypes
import fcntl
import json
import os
import time

import queued


def trace(event, job, **fields):
    entry = {"event": event, "id": job.id, "attempt": job.attempt, "pid": os.getpid(), **fields}
    fd = os.open("trace.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    os.write(fd, json.dumps({**entry, "name": job.name, "at": time.monotonic()}).encode() + b"\n")
    os.close(fd)


def pass_gate(name="gate"):
    while not os.path.exists(name):
        time.sleep(0.005)


def hold_gil(seconds):
    ctypes.PyDLL(None).sleep(seconds)


def echo(payload):
    return payload


async def async_echo(payload):
    return payload


def work(payload, job):
    """Waits at payload["gate"], sleeps payload["seconds"] and runs payload["code"], as given."""
    trace("start", job, tag=payload.get("tag"))
    if "gate" in payload:
        pass_gate(payload["gate"])
    time.sleep(payload.get("seconds", 0))
    scope = {**globals(), "job": job, "result": None}
    exec(payload.get("code", ""), scope)
    trace("end", job, tag=payload.get("tag"))
    return scope["result"]


other_work = work


async def async_work(payload, job):
    """As `work`, and it awaits whatever the code leaves in `awaited`."""
    trace("start", job, tag=payload.get("tag"))
    while "gate" in payload and not os.path.exists(payload["gate"]):
        await asyncio.sleep(0.005)
    await asyncio.sleep(payload.get("seconds", 0))
    scope = {**globals(), "job": job, "result": None, "awaited": None}
    exec(payload.get("code", ""), scope)
    if scope["awaited"]:
        await scope["awaited"]
    trace("end", job, tag=payload.get("tag"))
    return scope["result"]


class Greeter:
    def __init__(self, name):
        self.name = name

    def handle(self):
        return queued.success("Greeted", data=f"Hello, {self.name}")


def take_seat(payload, job):
    """Holds one of its tag's two seats. A killed job lets go of its own, so overlaps are true."""
    trace("start", job, tag=payload["tag"])
    for seat in range(2):
        with open(f"seat-{payload['tag']}-{seat}", "w") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            trace("seated", job, tag=payload["tag"], seat=seat)
            return time.sleep(0.02)
    return trace("crowded", job)


def write_to_the_report_pipe():
    with open("/proc/self/cmdline") as file:
        os.write(int(file.read().split("\0")[-2]), b"not a report\n")
    time.sleep(600)
