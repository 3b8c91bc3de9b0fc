"""An owner's token cannot take more than its share."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import queued
from queued.client import enqueueing
from tests.web.server import enqueue


def post(caller, **fields):
    return caller.post("/api/jobs", json={"name": "work", **fields})


def test_a_token_neither_chooses_a_tenant_nor_sees_through_one(ana, operator):
    assert post(ana, tenant="acme").status_code == 403
    own, other = enqueue(ana), enqueue(operator, owner="bob", tenant="ana")
    for caller, ids in ((ana, [own]), (operator, [other, own])):
        assert [job["id"] for job in caller.get("/api/jobs?tenant=ana").json()] == ids
    assert operator.get("/api/jobs?tenant=bob").json() == []


def test_max_priority_holds_for_enqueue_and_retry(server, client, ana, operator, sql):
    refused = post(ana, priority=1)
    assert (refused.status_code, refused.json()["error"][:9]) == (403, "priority:")
    assert post(server.as_("ana", max_priority=5), priority=5).json()["priority"] == 5
    assert post(server.as_("ana", max_priority=-2)).json()["priority"] == -2
    urgent = enqueue(operator, owner="ana", priority=9)
    client.cancel(urgent)
    assert ana.post(f"/api/jobs/{urgent}/retry").json()["priority"] == 0
    sql("update queued.token set max_priority = null")  # as an upgrade leaves it
    assert post(ana, priority=9).json()["priority"] == 9


def test_max_pending_counts_the_owners_pending_jobs(server, client):
    ana = server.as_("ana", max_pending=2)
    client.enqueue_many("work", range(3), owner="bob", tenant="ana")
    client.enqueue("work", owner="ana", tenant="acme", delay="1h")
    keyed = enqueue(ana, unique_key="k")
    refused = post(ana)
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "5")
    assert enqueue(ana, unique_key="k") == keyed
    client.cancel(keyed)
    last = enqueue(ana)
    assert ana.post(f"/api/jobs/{keyed}/retry").status_code == 429
    client.cancel(last)
    assert ana.post(f"/api/jobs/{keyed}/retry").status_code == 200
    assert len(client.jobs(owner="ana", state="pending")) == 2


def test_max_pending_is_exact_across_connections(client):
    def attempt(n):
        owner = client.as_owner(f"owner {n // 8}")
        try:
            client.session.perform(enqueueing.submit_text(owner, "work", ["{}"], {}, max_pending=1))
        except queued.errors.BacklogFull:
            return None
        return owner.owner

    with ThreadPoolExecutor(8) as pool:
        stored = Counter(filter(None, pool.map(attempt, range(160))))
    assert list(stored.values()) == [1] * 20
    assert len(client.jobs()) == 20
