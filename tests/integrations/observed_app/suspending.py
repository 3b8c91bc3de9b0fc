"""A workflow that sets up Sentry and OpenTelemetry in its first attempt."""

import asyncio
import gc
import importlib


async def twice(payload, job):
    importlib.import_module("telemetry")

    async def sleep(name):
        job.sleep(name, "1ms")

    async with asyncio.TaskGroup() as group:
        group.create_task(sleep("first"))
    await asyncio.wait([asyncio.create_task(sleep("second"))])  # Nothing retrieves its exception.
    gc.collect()
