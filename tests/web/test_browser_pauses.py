"""Pauses of every kind, and shared limits, in Chromium."""

# ruff: noqa: F811
from datetime import timedelta

from playwright.sync_api import expect

from queued.store.queue import pauses
from queued.store.queue.pauses import Kind
from tests.web.test_browser import browser, page, press  # noqa: F401

ALL_NAMED_WORK = """
[queues.work]
[limits.work]
max_running = 2
rate_limit = "100/1h"
max_running_per_tenant = 5
"""


def run(app):
    return app.run("work\nqueue = 'work'\nlimit = 'work'", toml=ALL_NAMED_WORK)


def paused(client):
    return {(each.kind, each.name, each.owner) for each in client.session.perform(pauses.pauses())}


def test_a_paused_tenant_appears_on_the_open_overview_with_its_due_jobs(page, app, client):
    app.run("work")
    page.goto("/")
    expect(page.locator("h1")).to_have_text("Keeping up")
    client.session.perform(pauses.pause("acme", Kind.TENANT))
    ids = client.enqueue_many("work", [{}] * 40, tenant="acme")
    expect(page.locator(".health")).to_contain_text("tenant acme (40 due)")
    expect(page.locator("h1.warn")).to_have_text("Paused")
    expect(page.locator(".health")).not_to_contain_text("No job is waiting")
    page.locator("[data-key=pauses]").get_by_role("link", name="40").click()
    expect(page.locator("tbody tr")).to_have_count(40)
    page.goto("/")
    press(page, "Resume tenant acme")
    assert client.wait(ids[-1], 30).state == "completed"
    expect(page.locator("h1")).to_have_text("Keeping up")


def test_every_kind_shows_without_a_daemon_and_each_is_lifted_alone(page, app, client):
    for owner in (None, "ana"):
        client.schedules.put("work", "work", every="400d", owner=owner)
    daemon = run(app)
    left = {(kind, "work", None) for kind in Kind} | {(Kind.SCHEDULE, "work", "ana")}
    for kind, name, owner in left:
        client.session.perform(pauses.pause(name, kind, owner=owner))
    page.goto("/?handler=work")
    expect(page.locator("[data-key=pauses] tbody tr")).to_have_count(6)
    daemon.stop()
    page.goto("/")
    expect(page.locator("h1")).to_have_text("No daemon is running")
    expect(page.locator("[data-key=pauses] tbody tr").last).to_be_in_viewport()
    for kind, name, owner in sorted(left, key=str):
        with page.expect_navigation():
            press(page, f"Resume {pauses.subject(name, kind, owner)}")
        left.remove((kind, name, owner))
        assert paused(client) == left
    expect(page.locator("[data-key=pauses]")).to_have_count(0)


def test_many_paused_tenants_hide_no_other_kind(page, client):
    client.enqueue("work")
    for number in range(20):
        client.enqueue("other", tenant=f"t{number}")
        client.session.perform(pauses.pause(f"t{number}", Kind.TENANT))
    client.session.perform(pauses.pause("work", Kind.HANDLER))
    page.goto("/")
    expect(page.get_by_role("button", name="Resume handler work")).to_be_in_viewport()
    page.get_by_role("link", name="These are 4 of 21").click()
    expect(page.locator("#pauses tbody tr")).to_have_count(21)


def test_a_pause_for_a_duration_shows_its_end_and_leaves_by_itself(page, app, client, sql):
    app.run("work")
    page.goto("/?period=24h")
    page.get_by_role("link", name="Pause for a time: work").click()
    for typed, problem in (("soon", "not a duration"), ("0s", "longer than zero")):
        page.get_by_label("Duration").fill(typed)
        press(page, "Pause")
        expect(page.locator("main [role=alert]")).to_contain_text(problem)
    assert not paused(client)
    page.get_by_label("Duration").fill("2h")
    press(page, "Pause")
    page.wait_for_url("/?period=24h")
    [pause] = client.session.perform(pauses.pauses())
    assert round((pause.ends_at - pause.paused_at) / timedelta(minutes=1)) == 120
    ends = page.locator("[data-label=Ends] time")
    expect(ends).to_have_attribute("datetime", pause.ends_at.isoformat())
    sql("update queued.pause set ends_at = now()")
    expect(page.locator("h1")).to_have_text("Keeping up")


def test_a_tenant_in_the_wrong_case_is_not_paused(page, client):
    page.goto("/tenants?name=ACME")
    page.get_by_label("Live").uncheck()
    client.enqueue("work", tenant="acme")
    press(page, "Pause ACME")
    expect(page.locator("main [role=alert]")).to_contain_text("Nothing was paused")
    assert not paused(client)
    page.goto("/tenants?name=ACME")
    expect(page.get_by_role("button", name="Pause ACME", exact=True)).to_have_count(0)
    press(page, "Pause acme")
    expect(page.locator("td .tag")).to_have_text("paused")
    assert paused(client) == {(Kind.TENANT, "acme", None)}


def test_a_shared_limit_shows_its_use_and_is_paused(page, app, client):
    run(app)
    page.goto("/")
    row = page.locator("[data-key=limits] tbody tr")
    expect(row).to_contain_text("0 of 2 running")
    ids = client.enqueue_many("work", [{"gate": "gate"}] * 5)
    expect(row.locator(".tag.warn")).to_have_text("2 of 2 running")
    expect(row).to_contain_text("2 of 100 starts in 1h")
    expect(row).to_contain_text("For each tenant: 5 running")
    press(page, "Pause the limit work")
    expect(page.locator(".health")).to_contain_text("limit work (3 due)")
    expect(page.locator(".handlers .tag")).to_have_text("limit paused")
    assert paused(client) == {(Kind.LIMIT, "work", None)}
    app.open_gate()
    page.goto("/limits?name=WORK")
    expect(row).to_contain_text("0 of 2 running")
    press(page, "Resume the limit work")
    assert client.wait(ids[-1], 30).state == "completed"
