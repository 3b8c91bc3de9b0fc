"""`PrivateQueue.drain` with `inline` and `advance`."""

import asyncio
import os
import sys
from decimal import Decimal
from unittest import mock
from uuid import UUID

import pytest

from queued.errors import InvalidValue, QueuedError
from queued.testing import PrivateQueue
from tests.support import developing, developing_tasks
from tests.support.developing_tasks import invoice, remind


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with PrivateQueue(developing.write_project(tmp_path_factory.mktemp("project"))) as queue:
        yield queue


@pytest.fixture
def queue(server):
    server.reset()
    return server


def test_inline_jobs_end_as_they_do_under_a_daemon(queue):
    def endings(**options):
        queue.reset()
        enqueue = queue.client.enqueue
        failing, good = enqueue("send"), enqueue("divide", {"by": 3})
        enqueue("divide", {"by": 1}, after=[failing])
        enqueue("divide", {"by": 2, "large": "x" * 2_000_000}, after=[good], serial_key="k")
        for name in ("send-async", "poll", "shout", "cancel-itself", "unserved"):
            enqueue(name)
        jobs = queue.drain(**options)
        return [(j.state, j.attempts, j.result, j.message, j.last_error) for j in jobs]

    inline = endings(inline=True)
    assert inline == endings()
    assert [each[:2] for each in inline[:3]] == [("failed", 3), ("completed", 1), ("cancelled", 0)]


def test_mocks_apply_inline_also_in_an_async_test(queue):
    async def async_test():
        return queue.drain(inline=True)

    for drain in (lambda: queue.drain(inline=True), lambda: asyncio.run(async_test())):
        queue.client.enqueue("send", "ana")
        queue.client.enqueue("send-async", "bo", priority=1)
        with mock.patch.object(developing, "deliver", return_value="sent") as deliver:
            assert {job.result for job in drain()} == {"sent"}
        assert deliver.call_args_list == [mock.call("bo"), mock.call("ana")]


def test_a_handlers_settings_hold_only_while_it_runs(queue):
    before = (os.getcwd(), dict(os.environ), list(sys.path))
    for _ in range(2):
        queue.client.enqueue("describe", meta={"request": "r1"})
        *_, job, follow_up = queue.drain(inline=True)
    assert job.result["calls"] == ["setup", "middleware", "middleware"]
    assert (job.result["flavour"], job.result["folder"]) == ("mint", "work")
    assert (job.phase, job.percent, follow_up.meta) == ("half", 100, {"request": "r1"})
    assert (os.getcwd(), dict(os.environ), sys.path) == before


def test_an_interrupted_or_late_drain_leaves_its_job_pending(queue):
    queue.client.enqueue("send")
    interrupting = mock.patch.object(developing, "deliver", side_effect=KeyboardInterrupt)
    with interrupting, pytest.raises(KeyboardInterrupt):
        queue.drain(inline=True)
    with pytest.raises(QueuedError, match="not drained"):
        queue.drain(0, inline=True)
    queue.assert_enqueued("send", state="pending", attempts=0)
    with pytest.raises(InvalidValue, match="advance"):
        queue.drain(advance=10)


@pytest.mark.parametrize("inline", [True, False])
def test_time_advances_step_by_step_and_adds_up(queue, inline):
    queue.client.enqueue("poll")
    queue.client.enqueue("divide", {"by": 1}, delay="10m")
    polled, delayed = queue.drain(inline=inline, advance="9m")
    assert (len(polled.history), delayed.state) == (3, "pending")
    polled, delayed = queue.drain(inline=inline, advance="1m")
    assert (len(polled.history), delayed.state) == (3, "completed")


def test_a_client_in_an_inline_job_enqueues_its_successor(queue):
    queue.client.enqueue("repeat", unique_key="repeat")
    states = [job.state for job in queue.drain(inline=True, advance="2h")]
    assert states == ["completed", "completed", "completed", "pending"]


def test_tasks_drain_in_both_ways_with_their_own_settings(queue, tmp_path, monkeypatch):
    monkeypatch.setattr(queue, "config", developing.write_project(tmp_path, developing.WITH_TASKS))
    remind.using(client=queue.client).enqueue(UUID(int=7))
    with mock.patch.object(developing_tasks, "charge") as charge:
        results = [job.result for job in queue.drain(inline=True, advance="1d")]
    assert results == ["remind", "3.00"]
    charge.assert_called_once_with(Decimal("1.50"))

    invoice.using(client=queue.client).enqueue(UUID(int=8), Decimal(1))
    queue.drain()
    queue.assert_enqueued(invoice, UUID(int=8), state="failed", attempts=2)


def test_a_task_is_matched_by_the_arguments_that_it_will_get(queue):
    order = UUID(int=7)
    handle = invoice.using(client=queue.client, priority=5).enqueue(order, Decimal("1.50"))
    queue.client.enqueue("invoice", {"order": "unfit"})
    assert queue.assert_enqueued(invoice, order, Decimal("1.5")).id == handle.id
    assert queue.assert_enqueued(invoice, name="Ana", priority=5).id == handle.id
    queue.assert_not_enqueued(invoice, order, name="Bo")
    queue.assert_not_enqueued(remind)
    with pytest.raises(AssertionError, match=r"total=Decimal\('2'\), and found 0 among 2"):
        queue.assert_enqueued(invoice, total=Decimal(2))
    with pytest.raises(TypeError, match="no argument totl"):
        queue.assert_not_enqueued(invoice, totl=1)
    with pytest.raises(TypeError, match="plain function"):
        queue.assert_not_enqueued(developing.send)
