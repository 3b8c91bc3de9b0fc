"""Handlers that use what an earlier job has used, or change what a later one will."""

import asyncio
import os
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor

import queued

pool = ThreadPoolExecutor(1)
gates = {}


def _enqueue_next(left):
    print("left", left)
    with queued.Client() as client:
        return client.enqueue("by_pool", left - 1, unique_key="k") if left else None


def by_pool(left):
    return pool.submit(_enqueue_next, left).result()


async def _directory():
    return os.getcwd()


async def wander(payload, job):
    """Returns whether it, a task and a thread of its own were still in its folder."""
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        signal.alarm(99)
        if payload:
            gates["visited"] = asyncio.Event()
            print("waiting")
            await gates["visited"].wait()
        seen = {os.getcwd(), await asyncio.create_task(_directory())}
        return seen | {await asyncio.to_thread(os.getcwd)} == {os.path.realpath(folder)}


async def look(payload):
    if gate := gates.pop("visited", None):
        gate.set()
    return {"directory": os.getcwd(), "alarm": signal.alarm(0)}
