"""The pages of a job, tenants, groups, schedules and pauses, in Chromium."""

# ruff: noqa: F811

import signal

import pytest
from playwright.sync_api import expect

from queued.store.queue import pauses
from queued.web.dashboard.rendering import link
from tests.web.test_browser import MARKUP, SCHEDULES, browser, page, press  # noqa: F401

PHONE = {"width": 360, "height": 740}
# Controls that are too small for a finger, and tags that leave their cell.
MISFITS = """() => [...document.querySelectorAll("button, .button, td a, .top nav a, td .tag")]
    .filter((each) => {
        const box = each.getBoundingClientRect();
        if (!each.checkVisibility()) return false;
        if (!each.matches(".tag")) return box.height < 30 || box.width < 30;
        return box.right > each.closest("td").getBoundingClientRect().right + 1;
    }).map((each) => each.outerHTML)"""


@pytest.fixture
def talking(app):
    app.configure("work", toml='[handlers.gated]\ncall = "tests.support.talkers:gated"')
    return app.start()


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def click_twice(page, name, count=2):
    """The second click comes after the next page has loaded, as with a fast server.

    With `count=1`, it is too late for the browser to report a double click.
    """
    box = button(page, name).bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    with page.expect_navigation():
        page.mouse.down()
        page.mouse.up()
    page.evaluate("addEventListener('submit', (e) => { e.preventDefault(); window.sent = true })")
    page.mouse.down(click_count=count)
    page.mouse.up(click_count=count)
    assert not page.evaluate("window.sent"), "The second click sent a form."
    page.reload()


@pytest.mark.parametrize("size", [PHONE, {"width": 1280, "height": 720}])
def test_no_control_takes_the_place_of_cancel(page, client, size):
    page.set_viewport_size(size)
    parent = client.enqueue("work")
    children = client.enqueue_many("work", [{}, {}], after=[parent])
    page.goto(f"/jobs/{children[0]}")
    page.locator("section:has(h2:text('Parents'))").get_by_role("link").click()
    expect(page.locator(".notes")).to_contain_text("also cancels 2 pending jobs")
    expect(page.locator(".relative a")).to_have_text([f"#{each}" for each in children])
    place = button(page, "Cancel job").bounding_box()
    click_twice(page, "Cancel job", count=1)
    assert button(page, "Cancel job").bounding_box() == place
    expect(page.locator(".notes")).to_contain_text("has yet to cancel 2 pending jobs")
    assert (client.get(parent).state, client.get(parent).retried_as) == ("cancelled", None)
    click_twice(page, "Retry")
    assert page.url.endswith(f"/jobs/{client.get(parent).retried_as}")
    page.goto(f"/jobs/{parent}")
    expect(button(page, "Retry")).to_be_disabled()


def test_output_is_live_and_a_kill_is_shown_as_pending(page, app, client, talking):
    stuck = client.enqueue("work", {"gate": "never"})
    page.goto(f"/jobs/{client.enqueue('gated', meta={'request': 'r-7'})}")
    expect(page.locator(".meta")).to_have_text("requestr-7")
    expect(page.locator(".output pre")).to_contain_text("before")
    app.open_gate()
    expect(page.locator(".output pre")).to_contain_text("after")
    page.get_by_role("link", name="All output").click()
    expect(page.locator(".output h2")).to_have_text("Attempt 1")
    expect(page.locator(".output pre")).to_contain_text("before")
    app.wait_for_trace("start", id=stuck)
    page.goto(f"/jobs/{stuck}")
    talking.signal(signal.SIGSTOP)
    click_twice(page, "Cancel job", count=1)
    expect(page.locator(".notes")).to_contain_text("is still running")
    press(page, "Kill its process")
    expect(page.locator(".notes")).to_contain_text("The kill is pending")
    talking.signal(signal.SIGCONT)
    expect(page.locator("h1")).to_contain_text("cancelled")


def test_a_jobs_steps_appear_as_they_are_stored(page, app, client):
    page.goto(f"/jobs/{client.enqueue('sleeper')}")
    app.run(toml='[handlers.sleeper]\ncall = "tests.support.workflows:sleeper"')
    steps = page.locator("[data-key=steps]")
    expect(steps.locator("li:has-text('cooling-off')")).to_contain_text("Sleep until")
    expect(steps.locator("li[data-key=a] code")).to_have_text('["a"]')


def test_tenants_are_listed_by_backlog_with_limits_and_pauses(page, app, client):
    client.enqueue_many("work", [{"gate": "gate"}] * 4, tenant="big")
    for number in range(55):
        client.enqueue("other", tenant=f"small-{number:02}")
    app.run("work\nmax_running_per_tenant = 1")
    page.goto("/tenants")
    first = page.locator("tbody tr").first
    expect(first.locator(".tag.warn")).to_have_text("work: 1 of 1 running")
    expect(first.locator("[data-label=Due]")).to_have_text("3")
    click_twice(page, "Pause big")
    expect(first).to_contain_text("paused")
    page.get_by_role("link", name="Next").click()
    expect(page.locator("[data-key=tenants] tbody tr")).to_have_count(6)
    page.go_back()
    page.get_by_label("Tenant's name").fill("future")
    press(page, "Find")
    press(page, "Pause future")
    expect(button(page, "Resume future")).to_be_visible()
    assert [each.name for each in client.session.perform(pauses.pauses())] == ["big", "future"]


def test_a_schedule_shows_its_history_and_runs_now_once(page, app, client, sql):
    app.run("work", toml=SCHEDULES).stop()
    sql("update queued.schedule set skipped = 3, last_skipped_at = '2020-07-01 10:00Z'")
    page.goto("/schedules")
    row = page.locator("tr:has-text('nightly')")
    expect(row.locator(".wide a")).to_have_text("work")
    expect(row.locator("[data-label=Skipped]")).to_contain_text("Wed 2020-07-01 12:00:00 CEST")
    expect(row.locator("[data-label='Last job']")).to_have_text("none yet")
    click_twice(page, "Run now: nightly")
    [job] = client.jobs()
    assert page.url.endswith(f"/jobs/{job.id}")
    page.go_back()
    expect(row.locator("[data-label='Last job']")).to_contain_text(f"#{job.id} pending")
    press(page, "Run now: nightly")
    expect(page.locator(".notes")).to_contain_text("made no new job")
    assert len(client.jobs()) == 1


def test_pauses_are_apart_and_can_be_lifted_without_a_daemon(page, app, client):
    def paused():
        return [(each.kind, each.name) for each in client.session.perform(pauses.pauses())]

    daemon = app.run("work\nqueue = 'work'", toml="[queues.work]\nconcurrency = 1")
    page.goto("/")
    press(page, "Pause work")
    expect(button(page, "Resume work")).to_be_visible()
    assert paused() == [("handler", "work")]
    page.goto("/daemons")
    press(page, "Pause work")
    expect(button(page, "Resume handler work")).to_be_visible()
    expect(button(page, "Resume queue work")).to_be_visible()
    client.session.perform(pauses.pause("acme", pauses.Kind.TENANT))
    client.enqueue("work")
    daemon.stop()
    page.goto("/")
    press(page, "Resume work")
    expect(button(page, "Pause work")).to_be_visible()
    page.goto("/daemons")
    click_twice(page, "Resume queue work")
    assert paused() == [("tenant", "acme")]
    press(page, "Resume tenant acme")
    expect(page.locator("main")).to_contain_text("Nothing is paused")


def test_a_group_shows_its_progress_and_is_cancelled_and_retried(page, app, client):
    app.run("work")
    key = "report/7 & more"
    done = client.enqueue_many("work", [{}, {"code": "1 / 0"}], group_key=key)
    client.enqueue_many("unserved", [{}, {}], group_key=key)
    outsider = client.enqueue("unserved", group_key="report/8")
    for job_id in done:
        client.wait(job_id)
    page.goto("/groups?prefix=report/7")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name=key).click()
    address = page.url
    expect(page.locator(".progress")).to_contain_text("2 of 4 finished")
    page.get_by_role("link", name="Cancel…").click()
    click_twice(page, "Cancel 2")
    page.goto(address)
    expect(page.locator(".progress")).to_contain_text("4 of 4 finished")
    assert client.get(outsider).state == "pending"
    page.get_by_role("link", name="Retry cancelled…").click()
    click_twice(page, "Retry 2")
    page.goto(address)
    expect(page.locator(".progress")).to_contain_text("2 of 4 finished")
    assert client.get(done[1]).retried_as is None


def test_every_page_fits_a_phone(page, app, client):
    app.run("work", toml=SCHEDULES)
    failed = client.wait(client.enqueue("work", {"code": f"print({MARKUP!r}); 1 / 0"})).id
    odd = client.enqueue(MARKUP, tenant=MARKUP, group_key=MARKUP, meta={"note": MARKUP})
    client.enqueue(MARKUP, after=[odd])
    client.schedules.put(MARKUP, MARKUP, every="400d", owner=MARKUP)
    client.session.perform(pauses.pause(MARKUP, pauses.Kind.TENANT))
    page.set_viewport_size(PHONE)
    jobs = (f"/jobs/{failed}", f"/jobs/{failed}/output", f"/jobs/{odd}")
    lists = ("/", "/jobs", "/failures", "/groups", "/tenants", "/schedules", "/daemons")
    for path in (*lists, *jobs, "/jobs?name=work", link("/groups/progress", group=MARKUP)):
        assert page.goto(path).ok, path
        assert page.locator("main img").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"], path
        assert page.evaluate(MISFITS) == [], path
