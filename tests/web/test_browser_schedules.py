"""The page of schedules, and refused actions, in Chromium."""

# ruff: noqa: F811

from datetime import timedelta

from playwright.sync_api import expect

from queued.store.queue import pauses
from tests.web.test_browser import SCHEDULES, browser, page, press  # noqa: F401


def test_a_schedule_says_what_keeps_its_jobs_from_running(page, app, client, sql):
    daemon = app.run("work", toml=SCHEDULES)
    client.schedules.put("typo", "wrok", every="400d", tenant="acme")
    client.session.perform(pauses.pause("work"))
    client.session.perform(pauses.pause("acme", pauses.Kind.TENANT))
    page.goto("/schedules")
    nightly, typo = page.locator("tr:has-text('nightly')"), page.locator("tr:has-text('typo')")
    expect(nightly.locator(".tag")).to_have_text(["handler paused"])
    expect(typo.locator(".tag")).to_have_text(["no daemon serves its handler", "tenant paused"])
    daemon.stop()
    sql("update queued.schedule set next_slot = now() - interval '1h'")
    page.reload()
    for words in ("-01-01 02:30:00 CET", "no daemon has it", "latest missed run"):
        expect(nightly.locator(".next")).to_contain_text(words)


def test_a_retry_of_the_last_run_is_shown_with_the_run_that_it_may_displace(page, client):
    client.schedules.put("report", "work", every="10m")
    page.goto("/schedules")
    expect(page.locator(".next")).to_contain_text("After “Run now”, it is skipped unless")
    press(page, "Run now: report")
    press(page, "Cancel job")
    expect(page.locator("h1")).to_contain_text("cancelled")
    retry = client.retry(client.jobs()[0].id)
    page.goto("/schedules")
    expect(page.locator("[data-label='Last job']")).to_contain_text(f"Retried as #{retry} pending")
    expect(page.locator(".next")).to_contain_text(f"It is skipped unless #{retry} has ended")


def test_one_owners_schedule_is_found_paused_and_resumed(page, client):
    for owner, name in (("Ana", "Digest"), ("Bo", "Digest"), ("Ana", "Digest weekly")):
        client.schedules.put(name, "work", every="1m", owner=owner)
    page.goto("/schedules?name=dig")
    page.get_by_role("link", name="Digest", exact=True).click()
    expect(page.locator("tbody tr")).to_have_count(2)
    page.goto("/schedules?name=digest+&owner=ana")
    expect(page.locator("tbody tr")).to_have_count(1)
    press(page, "Pause schedule Digest of Ana")
    expect(page.locator(".next")).to_contain_text("Paused until it is resumed")
    assert [each.owner for each in client.session.perform(pauses.pauses())] == ["Ana"]
    press(page, "Resume schedule Digest of Ana")
    expect(page.locator(".next")).not_to_contain_text("Paused")
    kind, duration = pauses.Kind.SCHEDULE, timedelta(days=3)
    client.session.perform(pauses.pause("Digest", kind, owner="Ana", duration=duration))
    [pause] = client.session.perform(pauses.pauses())
    page.reload()
    expect(page.locator(".next")).to_contain_text(f"Paused until {pause.ends_at:%a %F %T}")
    assert page.locator(".next time").get_attribute("datetime") > pause.ends_at.isoformat()


def test_a_refusal_leads_back_and_to_the_retry(page, app, client):
    job_id = client.enqueue("work", {"code": "raise ValueError('no stock')"})
    page.goto(f"/jobs/{job_id}")
    page.get_by_label("Live").uncheck()
    app.run("work")
    retry = client.retry(client.wait(job_id).id)
    press(page, "Cancel job")
    expect(page.locator("main")).to_contain_text("has already failed")
    expect(page.locator("main")).to_contain_text("Nothing was done.")
    expect(page.get_by_role("link", name="Its retry")).to_have_attribute("href", f"/jobs/{retry}")
    page.get_by_role("link", name="Go back").click()
    page.wait_for_url(f"/jobs/{job_id}")


def test_acting_after_the_session_leads_through_sign_in_and_back(page, server, client, sql):
    client.schedules.put("report", "work", every="400d")
    page.goto("/schedules?name=report")
    page.get_by_label("Live").uncheck()
    sql("delete from queued.sign_in")
    press(page, "Run now: report")
    expect(page.get_by_role("alert")).to_contain_text("session had ended, so nothing was done")
    page.get_by_label("Operator token").fill(server.token("root", "operator"))
    press(page, "Sign in")
    page.wait_for_url("/schedules?name=report")
    assert client.jobs() == []
