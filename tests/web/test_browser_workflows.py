"""A workflow's page, in Chromium."""

# ruff: noqa: F811

import json

import pytest
from playwright.sync_api import expect

from queued.web.dashboard.paging import PAGE_SIZE
from tests.web import flows
from tests.web.test_browser import browser, page, press  # noqa: F401
from tests.web.test_browser_details import MISFITS, PHONE


@pytest.fixture
def daemon(app):
    return app.run(toml=flows.TOML)


def step(page, name):
    return page.locator(f".timeline li[data-key='{name}']")


def send(page, data):
    page.get_by_label("Data, as JSON").fill(data)
    press(page, "Send signal")


def test_a_workflow_is_followed_woken_and_signalled_until_a_step_fails(page, app, client):
    job_id = client.enqueue("order")
    page.goto(f"/jobs/{job_id}")
    app.run(toml=flows.TOML)
    expect(step(page, "cooling-off")).to_contain_text("waiting")
    expect(step(page, "pack")).to_contain_text("2 completed")
    press(page, "Start now")
    expect(page.get_by_label("Signal's name")).to_have_value("approval")
    page.set_viewport_size(PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    assert page.evaluate(MISFITS) == []

    page.get_by_label("Data, as JSON").fill("{card: <b>}")
    client.signal(job_id, "early")
    expect(page.locator("[data-key=workflow]")).to_contain_text("The signal early came")
    press(page, "Send signal")
    expect(page.get_by_role("alert")).to_contain_text("data is not JSON")
    expect(page.get_by_label("Data, as JSON")).to_have_value("{card: <b>}")
    page.get_by_label("Signal's name").fill("early")
    send(page, "1")
    expect(page.get_by_role("alert")).to_contain_text('already has the signal "early"')
    page.get_by_label("Signal's name").fill("approval")
    send(page, '{"card": "bad"}')
    expect(step(page, "approval")).to_contain_text("Signal received")
    expect(step(page, "second thoughts")).to_contain_text("waiting")
    press(page, "Start now")

    first_note = page.locator(".notes > *").first
    expect(first_note).to_have_text("It failed in the step charge: ValueError: card declined")
    names = ["reserve", "pack", "cooling-off", "approval", "second thoughts", "charge"]
    expect(page.locator(".timeline strong")).to_have_text(names)
    expect(step(page, "charge")).to_have_class("failed")
    expect(step(page, "charge").locator(".took")).to_contain_text("s")
    assert "Failed step charge\n" in app.cli("show", job_id).stdout


def test_an_old_page_cannot_end_a_later_sleep(page, client, daemon):
    job_id = client.enqueue("order")
    client.signal(job_id, "approval")
    page.goto(f"/jobs/{job_id}")
    expect(page.get_by_role("button", name="Start now")).to_be_visible()
    page.get_by_label("Live").uncheck()
    client.reschedule(job_id, delay="0s")
    other = page.context.new_page()
    other.goto(f"/jobs/{job_id}")
    expect(other.locator("[data-key=waits]")).to_contain_text("second thoughts")
    press(page, "Start now")
    expect(page.locator("main")).to_contain_text('now waits at the step "second thoughts"')
    assert client.get(job_id).state == "pending"


@pytest.mark.parametrize(
    ("name", "failed"), [("refunded", "ship"), ("branches", "bad"), ("many_steps", None)]
)
def test_only_the_step_whose_error_failed_the_job_is_named(app, client, daemon, name, failed):
    job = client.wait(client.enqueue(name, 1))
    shown = json.loads(app.cli("show", job.id, "--json").stdout)
    assert (job.state, shown["failed_step"]) == ("failed", failed)
    assert all(each["started_at"] <= each["ended_at"] for each in shown["steps"])


def test_many_steps_come_in_pages(page, client, daemon):
    page.goto(f"/jobs/{client.wait(client.enqueue('many_steps', 60)).id}")
    expect(page.locator(".failed-step")).to_contain_text("It failed after the step row 59")
    expect(page.locator(".timeline li")).to_have_count(50)
    page.get_by_role("link", name="Earlier steps").click()
    expect(page.locator(".timeline strong")).to_have_text([f"row {n}" for n in range(10)])


def test_a_fan_out_shows_its_failures_first_and_follows_their_retries(page, client, daemon):
    parts = [["part", n] for n in [*range(200), -7]]
    job_id = client.enqueue("fan_out", [*parts, ["unserved", 0]])
    page.goto(f"/jobs/{job_id}")
    counts = step(page, "parts").locator(".counts .tag")
    expect(counts).to_have_text(["1 failed", "1 pending", "200 completed"])
    expect(page.locator(".timeline .relative")).to_have_count(10)
    expect(page.locator(".timeline .relative").first).to_contain_text("Part 7 is missing")
    [failed] = client.jobs(state="failed")
    retry = client.retry(failed.id)
    expect(page.locator(".timeline .relative a").first).to_have_text(f"#{retry}")
    client.cancel(client.jobs(name="unserved")[0].id)
    expect(page.locator(".failed-step")).to_contain_text("It failed in the step parts")
    expect(counts).to_have_text(["1 failed", "1 cancelled", "200 completed"])
    page.get_by_role("link", name="1 failed").click()
    expect(page.locator(".relative a")).to_have_text([f"#{retry}"])
    page.locator(".relative a").click()
    page.locator(".crumbs").get_by_role("link", name=f"#{job_id} fan_out").click()
    expect(page.locator("h1")).to_contain_text(f"#{job_id}")


def test_the_whole_tree_is_counted_and_cancelled_from_a_leaf(page, app, client, daemon):
    outsider = client.enqueue("unserved", unique_key="shared")  # It stands in for two children.
    root = client.enqueue("fan_out", [["branch", 2], ["branch", 3], ["part", 1]])
    app.until(lambda: len(client.jobs(name="unserved")) == 6)
    page.goto(f"/jobs/{client.jobs(name='unserved')[0].id}")
    expect(page.locator("[data-key=workflow]")).to_contain_text(f"#{root} has 8 unfinished jobs")
    press(page, "Cancel the whole tree")
    expect(page.locator("h1")).to_have_text(f"Job #{root} cancelled")
    app.until(lambda: len(client.jobs(state="cancelled")) == 8)
    assert client.get(outsider).state == "pending"


def test_a_join_shows_its_failed_parents_first(page, client, daemon):
    parents = client.enqueue_many("part", [*range(498), -1, -2])
    page.goto(f"/jobs/{client.enqueue('part', 0, after=parents, run_if='all_finished')}")
    card = page.locator("[data-key=Parents]")
    expect(card.locator(".counts .tag")).to_have_text(["2 failed", "498 completed"])
    assert card.locator(".relative a").all_inner_texts()[:2] == [
        f"#{each}" for each in parents[-2:]
    ]
    expect(card).to_contain_text("and 480 more")
    card.get_by_role("link", name="498 completed").click()
    listed = page.locator(".relative a")
    expect(listed).to_have_text([f"#{each}" for each in parents[:PAGE_SIZE]])
    page.get_by_role("link", name="Next").click()
    expect(listed).to_have_text([f"#{each}" for each in parents[PAGE_SIZE : 2 * PAGE_SIZE]])
