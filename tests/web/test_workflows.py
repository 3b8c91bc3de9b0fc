"""Signals over HTTP, and suspended jobs in streams, metrics and pages."""

import re
from pathlib import Path

import pytest

from tests.web.server import enqueue, scrape


@pytest.fixture
def daemon(app):
    app.write("reviews.py", (Path(__file__).parents[1] / "support/reviews.py").read_text())
    app.run(daemon='tasks = ["reviews"]')


def test_a_token_sends_only_its_signals_to_its_own_jobs(server, ana, operator, client, sql):
    payer = server.as_("ana", signals=["paid", "a/b"])
    path = f"/api/jobs/{(job_id := enqueue(ana))}/signals"
    for caller, name, body, status in (
        (server.anyone, "paid", b"", 401),
        (server.as_("prometheus", "metrics"), "paid", b"", 403),
        (ana, "paid", b"", 403),
        (payer, "approval", b"", 403),
        (server.as_("bob", signals=["paid"]), "paid", b"", 404),
        (payer, "paid", b"{", 400),
        (payer, "paid", b"NaN", 422),
        (payer, "paid", b" " * (2**20 + 1), 413),
        (operator, "x" * 201, b"", 422),
        (operator, "", b"", 422),
    ):
        assert caller.post(f"{path}/{name}", content=body).status_code == status, (name, status)
    assert payer.post(f"{path}/paid", json={"sum": 5}).json() == {"first": True}
    assert payer.post(f"{path}/paid", json={"sum": 6}).json() == {"first": False}
    assert payer.post(f"{path}/a%2Fb").json() == {"first": True}
    assert operator.post(f"{path}/approval", json=False).json() == {"first": True}
    stored = dict(sql("select name, data from queued.job_signal"))
    assert stored == {"paid": {"sum": 5}, "a/b": None, "approval": False}
    client.cancel(job_id)
    assert payer.post(f"{path}/paid").status_code == 409


def test_one_stream_follows_children_and_suspensions(server, ana, operator, daemon, app, client):
    job_id = enqueue(ana, "whole", payload={"parts": 4})
    events = server.follow(ana, job_id)

    def reaches(*expected):
        return any((job["state"], job["phase"], job["percent"]) == expected for job in events)

    for done, part in enumerate(app.until(lambda: client.jobs(name="part"))):
        assert reaches("pending", "Parts", 25 * done)
        client.signal(part.id, "go")
    assert reaches("pending", "Approval", 100)
    operator.post(f"/api/jobs/{job_id}/signals/approval")
    assert list(events)[-1]["state"] == "completed"


def test_pages_and_metrics_show_suspended_jobs(server, operator, daemon, app, client, sql):
    review = client.enqueue("review", tenant="acme", group_key="g")
    whole = client.enqueue("whole", {"parts": 2})
    client.signal(review, "draft", "<i>")
    waiting = "select count(*) from queued.pending where due_at = 'infinity'"
    app.until(lambda: client.get(review).percent == 80 and sql(waiting) == [(4,)])

    def page(path):
        return re.sub(r"\s+", " ", operator.get(path).raise_for_status().text)

    shown, child = page(f"/jobs/{review}"), client.jobs(name="page")[0].id
    for words in (
        "What it waits for",
        "<h2>Reviewing</h2><strong>80%",
        "Handled error: ConnectionError: No &lt;b&gt;answer",
        ">1 failed</span>",
        f'href="/jobs/{child}"',
        "Signal timed out at",
        "Signal received <code>&#34;&lt;i&gt;",
        "Signal not received",
    ):
        assert words in shown
    assert "<dt>Due</dt>" not in shown and "Cancelling it" not in shown
    assert "Cancelling it cancels 3 jobs" in page(f"/jobs/{whole}")
    assert f'Child of</dt><dd><a href="/jobs/{review}"' in page(f"/jobs/{child}")
    assert "Reviewing" in page("/jobs?state=pending")
    assert "acme" in page("/tenants") and "review" in page("/") and page("/groups/progress?group=g")
    app.until(lambda: scrape(operator).get(("queued_jobs", "part", "scheduled")) == 2)
    assert scrape(operator)["queued_oldest_due_seconds", "part"] == 0
