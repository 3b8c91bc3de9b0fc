"""Handlers that share an async engine with their test."""

import asyncio

from sqlalchemy import text

engine = None
started = None
tidied = []


async def query(payload=None):
    async with engine.connect() as connection:
        return await connection.scalar(text("select pg_backend_pid()"))


def decorated(payload):
    return query(payload)


def blocking(payload, job):
    asyncio.run(asyncio.sleep(0))
    return job.enqueue("query", delay="1h")


async def endless(payload):
    started.set()
    try:
        await asyncio.Event().wait()
    finally:
        tidied.append(payload)


async def failing(payload):
    import pytest

    pytest.fail("from the job")
