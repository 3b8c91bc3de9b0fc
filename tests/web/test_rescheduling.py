"""POST /api/jobs/ID/reschedule."""

from tests.web.server import enqueue


def test_a_token_reschedules_its_own_jobs_within_its_limits(server, ana, operator, client):
    path = f"/api/jobs/{(job_id := enqueue(ana, delay='1h'))}/reschedule"
    for caller, body, status in (
        (server.anyone, {"delay": "0s"}, 401),
        (server.as_("bob"), {"delay": "0s"}, 404),
        (server.as_("ana", handlers=["other"]), {"delay": "0s"}, 403),
        (ana, {"priority": 1}, 403),
        (ana, {}, 422),
        (ana, [], 422),
        (ana, {"owner": "bob"}, 422),
        (ana, {"run_at": "2100-01-01T00:00"}, 422),
        (ana, {"priority": -1}, 200),
        (operator, {"priority": 7}, 200),
    ):
        assert caller.post(path, json=body).status_code == status, body
    job = ana.post(path, json={"run_at": "2100-01-01T00:00Z"}).json()
    assert (job["run_at"][:10], job["priority"]) == ("2100-01-01", 7)
    client.cancel(job_id)
    assert ana.post(path, json={"delay": "0s"}).status_code == 409
