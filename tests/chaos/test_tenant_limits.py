"""Limits per tenant among three daemons that are killed, judged by the handlers' traces."""

from tests.daemon.test_ordering import kill_each_in_turn, three

TENANTS = ("ana", "bob", None)


def run_all(app, client, name, limit, payloads):
    """A daemon that polls once a minute finishes in time only if it wakes as a limit allows."""
    daemons = three(
        app,
        f"{name}\n{limit}\nmax_attempts = 20",
        toml="[queues.default]\nconcurrency = 8\npoll_interval = '60s'",
    )
    ids = []
    for tenant in TENANTS:
        ids += client.enqueue_many(name, [{**p, "tag": tenant} for p in payloads], tenant=tenant)
    kill_each_in_turn(app, daemons, every=len(ids) // 4)
    assert {client.wait(job_id, 30).state for job_id in ids} == {"completed"}


def test_max_running_per_tenant_holds(app, client):
    run_all(app, client, "take_seat", "max_running_per_tenant = 2", [{}] * 40)
    assert not app.trace("crowded")
    assert {entry["tag"] for entry in app.trace("seated", seat=1)} == set(TENANTS)


def test_no_window_holds_more_of_a_tenants_starts_than_its_rate(app, client):
    payloads = [{"seconds": 0.5 * (n % 10 == 0)} for n in range(30)]
    run_all(app, client, "work", "rate_limit_per_tenant = '5/400ms'", payloads)
    for tenant in TENANTS:
        starts = sorted(entry["at"] for entry in app.trace("start", tag=tenant))
        assert min(b - a for a, b in zip(starts, starts[5:], strict=False)) >= 0.4
