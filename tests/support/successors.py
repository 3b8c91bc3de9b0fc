"""Handlers that enqueue their successor under their own unique key, each by another route."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import queued


def enqueue_next(left, name, enqueue=None):
    if left and enqueue:
        return enqueue(name, left - 1, unique_key="k")
    with queued.Client() as client:
        return client.enqueue(name, left - 1, unique_key="k") if left else None


def by_job(left, job):
    return enqueue_next(left, job.name, job.enqueue)


def by_client(left):
    return enqueue_next(left, "by_client")


def by_thread(left):
    with ThreadPoolExecutor() as threads:
        return threads.submit(enqueue_next, left, "by_thread").result()


async def by_async_client(left):
    async with queued.AsyncClient() as client:
        return await client.enqueue("by_async_client", left - 1, unique_key="k") if left else None


async def by_to_thread(left):
    return await asyncio.to_thread(enqueue_next, left, "by_to_thread")


async def by_executor(left):
    return await asyncio.get_running_loop().run_in_executor(None, enqueue_next, left, "by_executor")
