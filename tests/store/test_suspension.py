"""No suspended job is left waiting, and a cancellation reaches its own tree and no other job."""

from contextlib import closing

import psycopg
import pytest

import queued
from queued import NewJob
from tests.model.system import System


class Queue(System):
    def run(self):
        """Starts every job that can start."""
        self.maintain()
        return sorted(self.claim(9, None))

    def started(self, name="a", payload=None, **options):
        job_id = self.client.enqueue(name, payload, **options)
        assert self.run() == [job_id]
        return job_id

    def call(self, parent, **options):
        [child] = self.start_children(parent, "call", [NewJob("b", None, **options)])
        self.end_attempt(parent, "suspend", waits_for="call")
        return child

    def await_signal(self, job_id):
        assert self.wait_signal(job_id, "go", None) is None
        self.end_attempt(job_id, "suspend", waits_for="go")
        assert self.run() == []

    def failed_and_retried(self, job_id):
        self.end_attempt(job_id, "give up")
        retry = self.client.retry(job_id)
        assert self.run() == [retry]
        return retry

    def state(self, job_id):
        return self.client.get(job_id).state.value


@pytest.fixture
def queue(dsn):
    with closing(Queue(dsn)) as queue:
        yield queue


def test_a_merged_retry_wakes_the_job_that_waits_for_its_signal(queue):
    failed = queue.started(unique_key="k")
    queue.end_attempt(failed, "give up")
    queue.client.signal(failed, "go", 1)
    waiting = queue.started(unique_key="k")
    queue.await_signal(waiting)
    assert queue.client.retry(failed) == waiting
    assert queue.run() == [waiting]


def test_a_signal_reaches_the_retry_of_a_job_that_retention_has_deleted(queue):
    original = queue.started()
    retry = queue.failed_and_retried(original)
    queue.await_signal(retry)
    queue.expire("failed", 0)
    assert queue.client.signal(original, "go", 1)
    assert queue.run() == [retry]


@pytest.mark.parametrize("option", ["serial_key", "unique_key", "after"])
def test_a_child_that_would_wait_for_a_dependant_of_its_parent_is_refused(queue, option):
    parent = queue.started()
    key = {} if option == "after" else {option: "k"}
    dependant = queue.client.enqueue("b", after=[parent], **key)
    with pytest.raises(queued.InvalidValue, match=option):
        queue.call(parent, **(key or {"after": [dependant]}))


def test_a_child_that_would_wait_for_its_parent_through_a_serial_line_is_refused(queue):
    parent = queue.started()
    ahead = queue.client.enqueue("b", serial_key="k", delay="1h")
    queue.client.enqueue("b", serial_key="k", after=[parent])
    behind = queue.client.enqueue("b", serial_key="k")
    with pytest.raises(queued.InvalidValue, match="after"):
        queue.call(parent, after=[behind])
    assert queue.state(queue.call(parent, after=[ahead])) == "pending"


@pytest.mark.parametrize("option", ["serial_key", "debounce_key"])
def test_of_two_workflows_that_need_each_others_keys_the_second_is_refused(queue, option):
    one, other = (queue.started("b", **{option: key}) for key in ("one", "other"))
    child = queue.call(one, **{option: "other"})
    with pytest.raises(queued.InvalidValue, match=option):
        queue.call(other, **{option: "one"})
    queue.end_attempt(other, "give up")
    assert queue.run() == [child]


def test_a_job_that_stands_in_for_a_child_cannot_call_the_job_that_waits_for_it(queue):
    one, other = queue.started("b", unique_key="one"), queue.started("b", unique_key="other")
    assert queue.call(one, unique_key="other") == other
    with pytest.raises(queued.InvalidValue, match="unique_key"):
        queue.call(other, unique_key="one")


def test_a_retried_child_keeps_its_place_ahead_of_a_dependant_of_its_parent(queue):
    parent = queue.started()
    child = queue.call(parent, serial_key="k")
    queue.client.enqueue("b", after=[parent], serial_key="k")
    queue.client.cancel(parent)
    queue.maintain()
    retry = queue.client.retry(parent)
    assert queue.run() == [retry]
    queue.end_attempt(retry, "suspend", waits_for="call")
    assert queue.run() == [queue.client.get(child).retried_as]


def test_cancelling_a_group_leaves_another_group_of_a_members_child_open(queue):
    child = queue.call(queue.started(group_key="one"), group_key="other")
    assert queue.run() == [child]
    queue.client.group("one").cancel()
    assert queue.state(child) == "cancel_requested"
    assert queue.state(queue.enqueue_as(child, NewJob("b", None, group_key="other"))) == "pending"


def test_a_job_that_stands_in_is_not_cancelled_when_its_own_parent_is_gone(queue):
    owner = queue.started()
    [child] = queue.start_children(owner, "call", [NewJob("b", None, unique_key="k", delay="1h")])
    queue.end_attempt(owner, "give up")
    queue.purge([owner])
    other = queue.started()
    assert queue.call(other, unique_key="k") == child
    queue.client.cancel(other)
    assert queue.state(child) == "pending"


def test_a_child_is_cancelled_when_the_run_that_called_it_is_gone(queue):
    second = queue.failed_and_retried(queue.started())
    [child] = queue.start_children(second, "call", [NewJob("b", None, delay="1h")])
    third = queue.failed_and_retried(second)
    queue.expire("failed", 0)
    queue.client.cancel(third)
    assert queue.state(child) == "cancelled"


def test_a_cancellation_whose_snapshot_misses_a_child_has_to_start_again(queue):
    parent = queue.started()
    queue.transaction.execute("set transaction isolation level repeatable read; select")
    queue.start_children(parent, "call", [NewJob("b", None)])
    with pytest.raises(psycopg.errors.SerializationFailure):
        queue.transaction.execute("select queued.cancel(%s)", [parent])
