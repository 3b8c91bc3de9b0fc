"""Which of a job's tasks end with it."""

import asyncio

import pytest

from queued.testing import run_handler
from queued.worker.running.lasting_loop import lasting_loop


async def fail():
    raise ConnectionError


async def by_gather(task):
    await asyncio.gather(task, fail())


async def by_nested_gather(task):
    await asyncio.gather(asyncio.gather(task), fail())


async def by_own_callback(task):
    task.add_done_callback(lambda _: None)


async def by_shield(task):
    await asyncio.gather(asyncio.shield(task), fail())


async def by_wait(task):
    await asyncio.wait([task], timeout=0)


@pytest.mark.parametrize(
    ("watch", "is_cancelled"),
    [
        (by_gather, True),
        (by_nested_gather, True),
        (by_own_callback, False),
        (by_shield, False),
        (by_wait, False),
    ],
)
def test_only_the_branches_of_a_gather_are_cancelled_when_the_handler_ends(watch, is_cancelled):
    tasks = []

    async def handler(payload):
        tasks.append(asyncio.create_task(asyncio.Event().wait()))
        await watch(tasks[0])

    run_handler(handler)
    assert tasks[0].cancelled() is is_cancelled
    tasks[0].cancel()
    lasting_loop().run_until_complete(asyncio.wait(tasks))
