"""Failures, bulk actions, the search and signing in, in Chromium."""

# ruff: noqa: F811

from itertools import product

from playwright.sync_api import expect

from queued.store.admin import tokens
from tests.web.test_browser import browser, page, press  # noqa: F401


def test_a_row_is_retried_once_through_double_clicks_reloads_and_back(page, failed, client):
    ids = failed("Gateway error 1", "Gateway error 2", "Gateway error 3 after the charge")
    page.goto("/failures")
    page.locator(".failures td.n").get_by_role("link", name="2").click()
    expect(page.locator("tbody tr")).to_have_count(2)
    page.go_back()
    page.get_by_role("link", name="Retry…").first.dblclick()
    expect(page.locator("h1")).to_have_text("Retry 2 failed jobs?")
    page.get_by_role("button", name="Retry 2").dblclick()
    expect(page.locator("h1")).to_have_text("Retried 2 jobs")
    page.reload()
    expect(page.locator("h1")).to_have_text("Retried 2 jobs")
    page.get_by_role("link", name="See the new jobs").click()
    page.wait_for_url("**/jobs?*")
    page.go_back()
    expect(page.locator("h1")).to_have_text("Retried 2 jobs")
    assert sorted(job.retry_of for job in client.jobs() if job.retry_of) == ids[:2]


def test_older_jobs_that_fail_after_the_count_are_left(page, failed, client, sql):
    older = client.enqueue("charge", "no stock", delay="1h")
    failed("no stock")
    page.goto("/retry?name=charge")
    sql("update queued.pending set due_at = now(), wait_state = 'ready'")
    client.enqueue("decline", "This job wakes the daemon.")
    assert client.wait(older, 30).state == "failed"
    press(page, "Retry 1")
    expect(page.locator("h1")).to_have_text("Retried 1 job")
    assert client.get(older).retried_as is None


def test_causes_are_paged_and_filtered(page, failed):
    failed(*(f"no {a}{b}" for a, b in product("abcdefgh", repeat=2)))
    page.goto("/failures")
    page.get_by_role("link", name="Next").click()
    expect(page.locator("tbody tr")).to_have_count(14)
    page.get_by_label("Error has").fill("NO A ")
    press(page, "Filter")
    expect(page.locator("tbody tr")).to_have_count(8)


def test_a_search_leads_to_a_list_that_refreshes_and_can_be_cancelled(page, client):
    client.enqueue("Charge")
    other = client.enqueue("work")
    page.get_by_label("Search").fill("ch")
    expect(page.locator("#suggestions option")).to_have_attribute("value", "Charge")
    page.get_by_label("Search").fill("charge ")
    page.keyboard.press("Enter")
    page.wait_for_url("/?handler=Charge")
    page.get_by_role("link", name="its jobs").click()
    client.enqueue("Charge")
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_role("link", name="Cancel the unfinished").click()
    page.get_by_role("button", name="Cancel 2").dblclick()
    expect(page.locator("h1")).to_have_text("Cancelled 2 jobs")
    assert [job.id for job in client.jobs(state="pending")] == [other]


def test_signing_out_ends_the_sign_ins_of_all_tabs_and_the_link(page, server, client, sql):
    key = client.session.perform(tokens.sign_in(server.token("dev", "operator")))
    second = page.context.new_page()
    second.goto(f"/login?key={key}")
    second.goto("/login")
    second.get_by_label("Operator token").fill(server.token("root", "operator"))
    press(second, "Sign in")
    second.wait_for_url("/")
    press(page, "Sign out")
    page.wait_for_url("/login")
    assert sql("select count(*) from queued.sign_in") == [(0,)]


def test_a_page_opened_without_the_database_recovers(page, sql):
    sql("alter table queued.sign_in rename to away")
    try:
        page.goto("/failures")
        expect(page.locator("h1")).to_have_text("The database is unavailable")
    finally:
        sql("alter table queued.away rename to sign_in")
    expect(page.locator("h1")).to_have_text("Failures")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
