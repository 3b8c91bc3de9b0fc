"""Workflows whose steps are a client's methods, and one whose running step never ends."""

import asyncio

import queued


def calls(client, done, failed):
    """Each method, with its arguments and the type of its result."""
    schedules, group = client.schedules, client.group("none")
    yield client.enqueue, ("later",), {}, int
    yield client.enqueue_many, ("later", [1]), {}, list
    yield client.enqueue_all, ([queued.NewJob("later")],), {}, list
    yield client.get, (failed,), {}, queued.Job
    yield client.jobs, (), {}, list
    yield client.wait, (done,), {}, queued.Job
    yield client.signal, (failed, "go"), {}, bool
    yield client.retry, (failed,), {}, int
    yield client.cancel, (failed,), {}, queued.Job
    yield schedules.put, ("daily", "later"), {"every": "1d"}, queued.StoredSchedule
    yield schedules.get, ("daily",), {}, queued.StoredSchedule
    yield schedules.list, (), {}, list
    yield schedules.run, ("daily",), {}, int
    yield schedules.delete, ("daily",), {}, bool
    yield group.counts, (), {}, dict
    yield group.wait, (), {}, dict
    yield group.cancel, (), {}, int
    yield group.retry, (), {}, int
    yield client.close, (), {}, type(None)


def with_client(payload, job):
    for number, (method, args, kwargs, kind) in enumerate(calls(queued.Client(), **payload)):
        assert type(job.step(str(number), method, *args, **kwargs)) is kind, method
    job.sleep("pause", "1ms")


async def with_async_client(payload, job):
    for number, (method, args, kwargs, kind) in enumerate(calls(queued.AsyncClient(), **payload)):
        assert type(await job.astep(str(number), method, *args, **kwargs)) is kind, method
    job.sleep("pause", "1ms")


def later(payload):
    if payload == "fail":
        raise ValueError


async def stuck(payload, job):
    async def for_ever():
        try:
            await asyncio.Event().wait()
        finally:
            open("cancelled", "w").close()

    async def sleep():
        job.sleep("pause", "1h")

    await asyncio.gather(job.astep("stuck", for_ever), sleep())
