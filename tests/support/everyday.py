"""Handlers as people write them. Tests copy this file into an app's folder."""

import asyncio
import contextvars
import functools
import os
import sys
from typing import TYPE_CHECKING

import queued

if TYPE_CHECKING:
    from queued import JobContext

tenant = contextvars.ContextVar("tenant", default=None)
shared = {}


def plain_decorator(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


async def _echo_lines(reader, writer):
    while line := await reader.readline():
        writer.write(line)


async def uses_connection(payload):
    if not shared:
        shared["server"] = await asyncio.start_unix_server(_echo_lines, f"echo-{os.getpid()}")
        shared["streams"] = await asyncio.open_unix_connection(f"echo-{os.getpid()}")
    reader, writer = shared["streams"]
    writer.write(b"%d\n" % payload)
    return [int(await reader.readline()), os.getpid()]


decorated = plain_decorator(uses_connection)


@functools.wraps(uses_connection)
def shielded(payload):
    return asyncio.shield(uses_connection(payload))


def returns_future(payload):
    future = asyncio.new_event_loop().create_future()
    future.set_result(payload)
    return future


async def _sleep_until_cancelled(marker):
    try:
        await asyncio.sleep(600)
    finally:
        await asyncio.sleep(0)
        open(marker, "w").close()


@plain_decorator
async def abandons_branch(payload):
    await asyncio.gather(_sleep_until_cancelled(payload), _refuse())


@plain_decorator
async def overruns(payload):
    await _sleep_until_cancelled(payload)


async def _refuse():
    raise ConnectionRefusedError("refused")


async def in_task_group(payload):
    if not hasattr(asyncio, "TaskGroup"):
        await _refuse()
    async with asyncio.TaskGroup() as group:
        group.create_task(_refuse())


def sets_tenant(payload):
    before = tenant.get()
    tenant.set(payload)
    return before


async def sets_tenant_async(payload):
    in_thread = await asyncio.get_running_loop().run_in_executor(None, sets_tenant, payload)
    return sets_tenant(payload) or in_thread


if sys.version_info >= (3, 14):

    def annotated(payload, job: JobContext):
        return job.id
else:

    def annotated(payload, job: "JobContext"):
        return job.id


def with_session(function):
    return functools.wraps(function)(lambda *args, **kwargs: function("session", *args, **kwargs))


def without_job(function):
    return functools.wraps(function)(lambda payload: function(payload, "no job"))


@with_session
def injected(session, payload, job):
    return [session, payload, job.id]


@without_job
def narrowed(payload, job):
    return job


def retries_after(payload):
    return queued.fail("Too many requests", delay=payload)


def use_uvloop():
    import uvloop

    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())


async def uses_threads_and_processes(payload, job):
    child = await asyncio.create_subprocess_exec("echo", "exec", stdout=asyncio.subprocess.PIPE)
    output, _ = await child.communicate()
    status = await (await asyncio.create_subprocess_shell("exit 3")).wait()
    await asyncio.to_thread(job.enqueue, "later")
    libraries = {base.__module__.split(".")[0] for base in type(asyncio.get_running_loop()).__mro__}
    return [output.decode(), status, "uvloop" in libraries]
