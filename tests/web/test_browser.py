"""The dashboard in Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from queued.store.reports import trends
from tests.support.waiting import PATIENCE_S

MARKUP = '<img src=x onerror="alert(1)">' + "W" * 120
SCHEDULES = """
[schedules.nightly]
handler = "work"
cron = "30 2 1 1 *"
timezone = "Europe/Madrid"
[schedules.rare]
handler = "work"
every = "400d"
"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "These tests need Chromium: apt install chromium"
    expect.set_options(timeout=1000 * PATIENCE_S)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser, server):
    """Signed in, by keyboard. No page may make an error or ask another host for anything."""
    with browser.new_context(base_url=server.url) as context:
        page = context.new_page()
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda sent: sent.url.startswith(server.url) or faults.append(sent.url))
        page.goto("/jobs?state=failed")
        page.get_by_label("Operator token").fill(server.token("root", "operator"))
        page.keyboard.press("Enter")
        page.wait_for_url("/jobs?state=failed")
        yield page
        assert faults == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def fail(client, *errors):
    ids = client.enqueue_many("work", [{"code": f"raise ValueError({e!r})"} for e in errors])
    return [client.wait(job_id).id for job_id in ids]


def test_the_overview_leads_from_a_failure_to_its_traceback_and_a_retry(page, app, client):
    app.run("work")
    client.wait(client.enqueue("work"))
    ids = fail(client, "no stock", "no stock", "no card")
    page.goto("/")
    expect(page.locator("h1")).to_have_text("Keeping up")
    expect(page.locator(".figure strong")).to_have_text(["0", "1", "3", "0s"])
    expect(page.locator(".chart:has-text('Failures') path.bars")).to_be_visible()
    expect(page.locator(".failures td.n")).to_have_text(["2", "1"])
    page.get_by_role("link", name="no card").click()
    expect(page.locator(".attempt pre")).to_contain_text("Traceback")
    press(page, "Retry")
    expect(page.locator("dl")).to_contain_text(f"#{ids[2]}")


def test_a_group_is_retried_after_a_count_and_later_failures_are_left(page, app, client):
    app.run("work")
    ids = fail(client, "no stock", "no stock", "no card")
    page.goto("/failures")
    page.locator("tr:has-text('no stock')").get_by_role("link", name="Retry").click()
    ids += fail(client, "no stock")
    press(page, "Retry 2")
    expect(page.locator("h1")).to_have_text("Retried 2 jobs")
    assert [bool(client.get(each).retried_as) for each in ids] == [True, True, False, False]


def test_a_jobs_page_follows_it_and_keeps_the_focus(page, app, client):
    code = "job.progress('reading', 40); pass_gate(); job.progress('writing', 80); pass_gate('2')"
    page.goto(f"/jobs/{client.enqueue('work', {'code': code})}")
    expect(page.locator("main")).to_contain_text("It waits for a daemon")
    app.run("work")
    expect(page.locator("progress")).to_have_attribute("value", "40.0")
    page.get_by_role("button", name="Cancel job").focus()
    app.open_gate()
    expect(page.locator(".progress")).to_contain_text("80%")
    page.keyboard.press("Enter")
    press(page, "Kill its process")
    expect(page.locator("h1")).to_contain_text("cancelled")


def test_handlers_and_queues_are_paused_and_resumed(page, app, client):
    app.run("work", toml=SCHEDULES)
    page.goto("/")
    press(page, "Pause work")
    expect(page.locator("h1")).to_have_text("Paused")
    job_id = client.enqueue("work")
    page.goto("/schedules")
    expect(page.locator("tr:has-text('nightly')")).to_contain_text("Europe/Madrid")
    expect(page.locator("tr:has-text('rare')")).to_contain_text("every 400d")
    page.goto("/daemons")
    press(page, "Pause default")
    page.get_by_role("link", name="Overview").click()
    press(page, "Resume work")
    expect(page.locator("main")).to_contain_text("queue paused")
    assert client.get(job_id).state == "pending"
    page.goto("/daemons")
    press(page, "Resume default")
    assert client.wait(job_id, 30).state == "completed"


def test_the_list_is_filtered_and_paged(page, client):
    client.enqueue_many("work", range(60), owner="a&b")
    client.enqueue("work")
    page.goto("/jobs")
    page.get_by_label("Owner").fill("a&b")
    press(page, "Filter")
    page.wait_for_url("**owner=a*")
    page.get_by_role("link", name="Older").click()
    expect(page.locator("tbody tr")).to_have_count(10)
    page.get_by_label("In the last").fill("soon")
    press(page, "Filter")
    expect(page.locator("main [role=alert]")).to_contain_text("not a duration")


def test_jobs_text_stays_text_and_fits_a_phone(page, app, client):
    app.run("work")
    [failed] = fail(client, MARKUP)
    running = client.enqueue("work", {"code": f"job.progress({MARKUP!r}); pass_gate()"})
    odd = client.enqueue(MARKUP, MARKUP, owner=MARKUP, unique_key=MARKUP)
    page.set_viewport_size({"width": 360, "height": 740})
    for path in ("/", "/jobs", "/failures", *(f"/jobs/{each}" for each in (failed, running, odd))):
        page.goto(path)
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("main img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path


def test_a_page_says_when_it_is_out_of_date(page, client):
    page.goto(f"/jobs/{client.enqueue('work')}")
    page.context.set_offline(True)
    expect(page.locator("#offline")).to_be_visible()
    page.context.set_offline(False)
    expect(page.locator("#offline")).to_be_hidden()


def test_a_late_backlog_and_its_past_are_shown(page, app, client, sql):
    sql("""insert into queued.backlog_sample
        select date_trunc('hour', now()) - interval '5h' + n * interval '1min',
            jsonb_build_object('work', 700 + n) from generate_series(0, 59) n""")
    client.session.perform(trends.record_backlog({}))
    old = sql("select due from queued.backlog_sample where minute < now() - interval '2h'")
    assert old == [({"work": 759},)]
    page.goto("/?period=24h")
    expect(page.locator("h1")).to_have_text("No daemon is running")
    expect(page.locator(".chart:has-text('Backlog')")).to_contain_text("work: 759")
    client.enqueue_many("work", [{"gate": "gate"}] * 6)
    sql("update queued.pending set due_at = now() - interval '1h'")
    app.run("work")
    page.reload()
    expect(page.locator("h1")).to_have_text("Behind")
