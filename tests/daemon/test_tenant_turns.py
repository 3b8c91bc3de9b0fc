"""Tenants' turns and limits in a running daemon."""


def test_tenants_alternate_on_one_slot_and_show_names_the_limit_that_is_reached(app, client):
    ids = {t: client.enqueue_many("async_work", [{"tag": t}] * 30, tenant=t) for t in "ab"}
    app.run(
        "async_work\nqueue = 'single'",
        "work\nmax_running_per_tenant = 1",
        "other_work\nrate_limit_per_tenant = '1/1h'",
        toml="[queues.single]\nconcurrency = 1",
    )
    client.wait(ids["b"][-1], 30)
    assert "".join(entry["tag"] for entry in app.trace("start")) == "ab" * 30

    held = {}
    for name, payload in (("work", {"gate": "gate"}), ("other_work", {})):
        first, held[name] = client.enqueue_many(name, [payload] * 2, tenant="acme")
        other = client.enqueue(name, {}, tenant="other")
        app.wait_for_trace("start", id=first)
        assert client.wait(other, 30).state == "completed"
    assert '"acme": max_running_per_tenant is 1' in app.cli("show", held["work"]).stdout
    assert '"acme": rate_limit_per_tenant is 1/1h' in app.cli("show", held["other_work"]).stdout
    app.open_gate()
    assert client.wait(held["work"], 30).state == "completed"
    assert client.get(held["other_work"]).state == "pending"
