"""Middleware, and handlers that show what it and `meta` did."""

from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar

import queued

layers = ContextVar("layers", default=())


@contextmanager
def outer(job):
    layers.set((*layers.get(), f"outer {job.meta.get('request_id')}"))
    yield


@asynccontextmanager
async def inner(job):
    layers.set((*layers.get(), "inner"))
    try:
        yield
    except KeyError as error:
        raise LookupError("translated") from error


def undecorated(job):
    yield


def parent(payload, job):
    with queued.Client() as client:
        return [job.enqueue("child", meta={"step": "2"}), client.enqueue("child")]


async def child(payload):
    return payload["missing"] if payload else layers.get()
