"""A request with an Idempotency-Key can be sent again."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from tests.store.test_retention import run


def post(caller, key="key", **fields):
    body = {"name": "work", "payload": {"a": 1, "b": 2.0}, **fields}
    return caller.post("/api/jobs", json=body, headers={"Idempotency-Key": key})


def test_the_answer_is_the_same_job_also_after_it_has_completed(ana, client, sql):
    with ThreadPoolExecutor(4) as threads:
        [first] = set(threads.map(lambda _: post(ana).json()["id"], range(4)))
    run(sql, first, "completed")
    again = post(ana, payload={"b": 2.0, "a": 1})
    assert (again.status_code, again.json()["state"]) == (202, "completed")
    [job] = client.jobs()
    assert (job.id, job.unique_until - job.created_at) == (again.json()["id"], timedelta(hours=24))


def test_unique_for_sets_the_time(ana, client):
    job = client.get(post(ana, "k" * 255, unique_for="7d").json()["id"])
    assert job.unique_until - job.created_at == timedelta(days=7)


def test_each_owner_and_each_operator_has_its_own_keys(server, ana, operator):
    callers = [ana, server.as_("bo"), operator, server.as_("admin", "operator")]
    ids = [post(caller).json()["id"] for caller in callers]
    assert len(set(ids)) == 4
    assert [post(caller).json()["id"] for caller in callers] == ids


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"payload": {"a": True, "b": 2.0}}, "Idempotency-Key"),
        ({"key": ""}, "Idempotency-Key"),
        ({"key": "k" * 256}, "Idempotency-Key"),
        ({"unique_key": "u"}, "unique_key"),
        ({"debounce_key": "d"}, "debounce_key"),
    ],
)
def test_a_conflict_is_named_and_nothing_is_stored(ana, client, fields, field):
    first = post(ana).json()["id"]
    response = post(ana, **fields)
    assert (response.status_code, response.json()["field"]) == (422, field)
    assert "Idempotency-Key" in response.json()["error"]
    assert [job.id for job in client.jobs()] == [first]
