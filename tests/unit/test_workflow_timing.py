"""Nothing between the parts of a workflow waits long for a timer."""

import asyncio

import pytest

from queued.store.queue.maintenance import Unblocked
from queued.supervisor.maintenance.tasks import Unblock


class Answering:
    def __init__(self, done):
        self._done = done

    async def perform(self, operation):
        return Unblocked(self._done, 0, None)


def pause_after(task, done):
    asyncio.run(task.run(Answering(done), now=0))
    task.expect(0, now=0)
    return task.due_at


def test_the_pause_after_a_fruitless_batch_starts_short_and_grows():
    task = Unblock()
    pauses = [pause_after(task, done) for done in (0, 0, 0, 0, 0, 0, 0, 0, 1, 0)]
    assert pauses == pytest.approx([0.001, 0.002, 0.004, 0.008, 0.016, 0.032, 0.05, 0.05, 0, 0.001])
