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

    async def reported():
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(sleep("second"))
        except BaseException:
            importlib.import_module("sentry_sdk").capture_exception()
            raise

    await asyncio.wait([asyncio.create_task(reported())])  # Nothing retrieves its exception.
    gc.collect()
