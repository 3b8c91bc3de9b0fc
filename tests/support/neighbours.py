"""Async handlers that misbehave. Tests copy this file beside `handlers.py`."""

import asyncio
import ctypes
import os
import signal
import time

from handlers import pass_gate, trace


async def healthy(payload, job):
    trace("start", job)
    while not os.path.exists("gate"):
        await asyncio.sleep(0.05)
    trace("end", job)


async def with_subprocess(payload, job):
    child = await asyncio.create_subprocess_exec("sh", "-c", "until [ -e gate ]; do sleep .1; done")
    trace("start", job)
    return await child.wait()


async def patient(payload, job):
    """It needs almost no time itself, but is still running when the loop has been blocked."""
    trace("start", job)
    while not os.path.exists("unblocked"):
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.2)


async def culprit(payload, job):
    """Its first attempt hangs in the way that the payload names. Later ones wait at the gate."""
    trace("start", job)
    if job.attempt > 1:
        await asyncio.to_thread(pass_gate)
    elif payload == "thread":
        await asyncio.to_thread(pass_gate, "never")
    elif payload == "sleep":
        await asyncio.sleep(999)
    elif payload == "python":
        pass_gate("never")
    elif payload == "native":
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        ctypes.PyDLL(None).sleep(999)


async def blocks_for(seconds):
    time.sleep(seconds)
    with open("unblocked", "w"):
        pass
