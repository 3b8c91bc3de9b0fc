"""unique_for in tasks, children, `job.enqueue`, the async client and drains."""

import asyncio
from pathlib import Path

import pytest

import queued
from queued.testing import PrivateQueue
from tests.support.deliveries import charge, deliver, forward, once


@pytest.mark.parametrize("inline", [False, True])
def test_every_caller_gets_the_completed_job_until_a_drain_passes_its_time(tmp_path, inline):
    config = tmp_path / "queued.toml"
    root = Path(__file__).parents[2]
    config.write_text(f'[daemon]\ntasks = ["{charge.__module__}"]\npython_path = ["{root}"]\n')
    with PrivateQueue(config) as queue:

        def result_of(task):
            handle = task.using(client=queue.client).enqueue("evt")
            queue.drain(inline=inline)
            return handle.result()

        async def enqueue_async():
            async with queued.AsyncClient(queue.dsn) as client:
                return await client.enqueue_all([once("evt").prepare("evt")])

        first = result_of(once("evt"))
        queue.drain(inline=inline, advance="6d")
        assert result_of(deliver) == result_of(forward) == first
        assert asyncio.run(enqueue_async()) == [first]
        queue.drain(inline=inline, advance="1d")
        assert result_of(deliver) > first
