import asyncio
import re
from pathlib import Path

import pytest

from queued.store.queue import bulk
from queued.web.cached_query import CachedQuery
from tests.support.waiting import eventually
from tests.web.server import Server, scrape

ODD_NAME = 'a"b\\c\n} 1'


def test_metrics_count_jobs_and_do_not_fall_when_jobs_are_deleted(server, app, client):
    prometheus = server.as_("prometheus", "metrics")
    app.run('work\nlimit = "api"', toml="[limits.api]\nmax_running = 3")
    ids = client.enqueue_many("work", [{}, {}, {"code": "1 / 0"}])
    for job_id in ids:
        client.wait(job_id)
    client.enqueue("work", {"gate": "gate"})
    client.enqueue("work", delay="1h")
    client.enqueue(ODD_NAME)
    assert client.session.perform(bulk.purge(ids)) == 3
    expected = {
        ("queued_jobs", "work", "running"): 1,
        ("queued_jobs", "work", "scheduled"): 1,
        ("queued_jobs", ODD_NAME, "due"): 1,
        ("queued_handler_served", ODD_NAME): 0,
        ("queued_jobs_finished_total", "work", "completed"): 2,
        ("queued_jobs_finished_total", "work", "failed"): 1,
        ("queued_jobs_finished_total", ODD_NAME, "failed"): 0,
        ("queued_job_duration_seconds_bucket", "work", "+Inf"): 3,
        ("queued_limit_max", "shared", "api", "max_running"): 3,
        ("queued_limit_used", "shared", "api", "max_running"): 1,
        ("queued_daemons",): 1,
    }
    eventually(
        lambda: expected.items() <= scrape(prometheus).items(), story=lambda: scrape(prometheus)
    )
    figures = scrape(prometheus)
    assert figures["queued_oldest_due_seconds", ODD_NAME] > 0
    assert figures["queued_oldest_running_seconds", "work"] > 0
    manual = (Path(__file__).parents[2] / "docs/http.md").read_text()
    names = {re.sub("_(bucket|count|sum)$", "", name) for name, *_ in figures}
    assert set(re.findall(r"\bqueued_[a-z_]+", manual)) == names


def test_metrics_need_a_token_on_this_host_too(server, ana, operator):
    callers = (server.anyone, ana, server.as_("prometheus", "metrics"), operator)
    assert [caller.get("/metrics").status_code for caller in callers] == [401, 403, 200, 200]


@pytest.mark.parametrize(
    ("flag", "status"), [("--public-metrics", 200), ("--private-metrics", 401)]
)
def test_only_public_metrics_need_no_token(dsn, flag, status):
    with Server(dsn, flag) as server:
        assert server.anyone.get("/metrics").status_code == status


def test_a_slow_query_holds_up_no_request_and_hides_no_outage():
    async def story():
        answers = asyncio.Queue()

        async def read():
            return 1 / await answers.get()

        cached = CachedQuery(read)
        answers.put_nowait(1)
        assert (await cached.latest()).value == 1
        assert (await cached.latest()).value == 1  # while the second reading hangs
        answers.put_nowait(0)
        with pytest.raises(ZeroDivisionError):
            await cached.renewed()
        answers.put_nowait(2)
        assert (await cached.latest()).value == 0.5

    asyncio.run(story())
