"""One call may not give one unique key to different payloads."""

import pytest

import queued
from queued.testing import run_handler
from tests.support import refused


@queued.task
def index(page: int) -> None:
    pass


@pytest.mark.parametrize("payloads", [[1, 2, 3], [{}, {}, {"a": 1}], [1, True]])
def test_different_payloads_are_refused(client, payloads):
    with pytest.raises(queued.InvalidValue, match="different payloads") as raised:
        client.enqueue_many("a", payloads, unique_key="k")
    assert (raised.value.field, client.jobs()) == ("unique_key", [])
    run = run_handler(refused.attempt, {"payloads": payloads, "options": {"unique_key": "k"}})
    assert (run.result, run.enqueued) == (["InvalidValue", "unique_key"], [])


def test_equal_payloads_are_one_job(client):
    ids = client.enqueue_many("a", [{"x": 1, "y": 2}, {"y": 2, "x": 1}], unique_key="k")
    assert ids == [client.jobs()[0].id] * 2
    assert len(set(client.enqueue_many("a", [1, 2], unique_key=None))) == 2


def test_prepared_tasks_are_checked_by_name_and_key(client):
    keyed = index.using(unique_key="k")
    others = [queued.NewJob("other", 5, unique_key="k"), index.using(unique_key="l").prepare(2)]
    with pytest.raises(queued.InvalidValue, match="different payloads"):
        client.enqueue_all([keyed.prepare(1), *others, keyed.prepare(2)])
    assert client.jobs() == []
    assert len(set(client.enqueue_all([keyed.prepare(1), *others, keyed.prepare(1)]))) == 3


def test_a_file_is_checked_beyond_its_first_batch(app, client):
    app.configure("echo")
    lines = f'"{"x" * 4_200_000}"\n2\n'  # The first line fills a batch.
    done = app.cli("enqueue", "echo", "--from", "-", "--unique-key", "k", input=lines)
    assert done.returncode and "different payloads" in done.stderr
    assert client.jobs() == []
