"""A refresh leaves alone what the person is using, in Chromium."""

# ruff: noqa: F811

import pytest
from playwright.sync_api import expect

from queued.store.queue import pauses
from tests.support.waiting import eventually
from tests.web.test_browser import browser, page, press  # noqa: F401

SHORTEN_INTERVAL = """const wait = setTimeout;
    window.timers = 0;
    window.setTimeout = (call, ms) => ++timers && wait(call, Math.min(ms, 100))"""


class Answers:
    """Holds up the requests with which a page refreshes itself."""

    def __init__(self, page):
        self._page = page
        self._waiting = []
        page.add_init_script(SHORTEN_INTERVAL)
        page.route("**/*", self._intercept)

    def _intercept(self, route):
        if route.request.resource_type == "fetch":
            self._waiting.append(route)
        else:
            route.continue_()

    def close(self):
        self._page.goto("/static/icon.svg")
        for route in self._waiting:
            route.abort()

    def await_request(self):
        eventually(lambda: self._page.evaluate("true") and self._waiting)

    def deliver(self, containing=""):
        """Answers once the page has this text, and waits until the script has read that."""
        self.answer(containing)
        self.await_request()

    def answer(self, containing):
        self.await_request()
        route = self._waiting.pop()
        route.fulfill(response=eventually(lambda: containing in (r := route.fetch()).text() and r))


@pytest.fixture
def answers(page):
    answers = Answers(page)
    yield answers
    answers.close()


@pytest.fixture
def overtake(page, client, answers):
    """Opens a list of tenants with "acme" first. Calling it moves "acme" down by two rows."""
    client.enqueue_many("work", range(2), tenant="acme")
    client.enqueue("work", tenant="bolt")
    eventually(lambda: page.goto("/tenants") and tenants(page) == ["acme", "bolt"])

    def overtake():
        client.enqueue_many("work", range(5), tenant="bolt")
        client.enqueue_many("work", range(9), tenant="newcomer")
        answers.deliver("newcomer")

    return overtake


def await_rest(page):
    eventually(lambda: page.evaluate("import('/static/in_use.js').then((m) => !m.isBusy())"))


def tenants(page):
    return page.locator("[data-key=tenants] .lead a").all_inner_texts()


def paused(client):
    return eventually(lambda: [each.name for each in client.session.perform(pauses.pauses())])


def pause_button(page):
    return page.get_by_role("button", name="Pause acme", exact=True)


def expect_held(page):
    expect(page.get_by_text("Newer data is held back")).to_be_visible()


def expect_overtaken(page):
    expect(page.locator("[data-key=tenants] .lead a")).to_have_text(["newcomer", "bolt", "acme"])
    expect(page.locator("#held")).to_be_hidden()


def test_a_slow_answer_moves_nothing_under_the_pointer(page, answers, overtake, client):
    answers.await_request()
    pause_button(page).hover()
    overtake()
    await_rest(page)
    answers.deliver()
    expect_held(page)
    with page.expect_navigation():
        page.mouse.down()
        page.mouse.up()
    assert paused(client) == ["acme"]


def test_a_page_does_not_shrink_from_under_the_pointer(page, answers, client):
    ids = client.enqueue_many("work", range(45))
    page.goto("/jobs?state=pending")
    link = page.get_by_role("link", name=f"#{ids[15]}", exact=True)
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    link.hover()
    for each in ids[:15]:
        client.cancel(each)
    answers.deliver()
    await_rest(page)
    answers.deliver()
    expect_held(page)
    expect(page.locator("tbody tr")).to_have_count(45)


def test_held_data_is_shown_when_the_pointer_leaves(page, overtake):
    pause_button(page).hover()
    overtake()
    expect_held(page)
    page.mouse.move(2, 300)
    expect_overtaken(page)


def test_figures_change_beside_a_resting_pointer(page, answers, overtake, client):
    pause_button(page).hover()
    client.enqueue_many("work", range(775), tenant="acme")
    answers.deliver(">777<")
    expect(page.locator("tr[data-key=acme]")).to_contain_text("777")


def test_on_a_touch_screen_buttons_move_only_on_request(page, overtake):
    touch = page.context.new_cdp_session(page)
    touch.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    for kind, points in (("touchStart", [{"x": 2, "y": 300}]), ("touchEnd", [])):
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    overtake()
    expect_held(page)
    assert tenants(page) == ["acme", "bolt"]
    page.get_by_role("button", name="Show it").press("Enter")
    expect_overtaken(page)


def test_the_focus_stays_with_its_row(page, overtake, client):
    page.mouse.move(2, 300)
    pause_button(page).focus()
    overtake()
    expect_overtaken(page)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert paused(client) == ["acme"]


def test_selected_text_is_kept(page, overtake):
    page.locator("tr[data-key=bolt] [data-label=Due] a").select_text()
    overtake()
    expect_held(page)
    assert page.evaluate("String(getSelection())") == "1"
    page.locator("tr[data-key=acme] .lead a").select_text()
    expect_overtaken(page)
    assert page.evaluate("String(getSelection())") == "acme"


def test_half_typed_text_outlasts_a_refresh_and_the_session(page, answers, overtake, sql):
    finder = page.locator(".finder input").first
    finder.press_sequentially("bo")
    overtake()
    expect_overtaken(page)
    sql("delete from queued.sign_in")
    answers.deliver("Sign in")
    expect_held(page)
    page.keyboard.type("l")
    expect(finder).to_have_value("bol")
    press(page, "Show it")
    expect(page.get_by_role("alert")).to_have_text("Your session has ended.")


def test_a_traceback_stays_as_it_was_toggled(page, answers, app, client):
    app.run("work\nretry_on = ['ValueError']\nbackoff = '1h'")
    job_id = client.enqueue("work", {"code": "raise ValueError('no stock')"})
    eventually(lambda: client.get(job_id).last_error)
    page.goto(f"/jobs/{job_id}")
    details = page.locator(".attempt details")
    details.locator("summary").click()
    page.mouse.move(2, 300)
    is_open = details.evaluate("(each) => each.open")
    client.reschedule(job_id, priority=4321)
    answers.deliver("4321")
    expect(page.locator("main")).to_contain_text("4321")
    assert details.evaluate("(each) => each.open") == is_open


def test_live_stays_off_for_a_slow_answer_and_on_other_pages(page, answers, overtake, client):
    answers.await_request()
    page.get_by_label("Live").uncheck()
    await_rest(page)
    client.enqueue("work", tenant="newcomer")
    timers = page.evaluate("timers")
    answers.answer("newcomer")
    eventually(lambda: page.evaluate("timers") > timers)
    assert tenants(page) == ["acme", "bolt"]
    page.goto("/jobs")
    expect(page.get_by_label("Live")).to_be_visible()
    expect(page.get_by_label("Live")).not_to_be_checked()
    page.get_by_label("Live").check()
    page.reload()
    expect(page.get_by_label("Live")).to_be_checked()


def test_two_presses_around_a_refresh_make_one_job(page, answers, client):
    client.schedules.put("report", "work", every="400d", overlap=True)
    page.goto("/schedules")
    locations = []

    def lose_the_answer(route):
        locations.append(route.fetch(max_redirects=0).headers["location"])
        route.fulfill(status=204)

    page.route("/schedules/run", lose_the_answer)
    press(page, "Run now: report")
    eventually(lambda: page.evaluate("true") and locations)
    answers.deliver("pending")
    press(page, "Show it")
    expect(page.locator("[data-label='Last job']")).to_contain_text("pending")
    press(page, "Run now: report")
    eventually(lambda: page.evaluate("true") and len(locations) == 2)
    [job] = client.jobs()
    assert locations == [f"/jobs/{job.id}"] * 2
