"""Cancellation, output and the tasks of other frameworks on a job's page, in Chromium."""

# ruff: noqa: F811

import base64
import json

from playwright.sync_api import expect

from tests.web.test_browser import browser, page, press  # noqa: F401

TASK_ID = "0b6f3c1e-5a55-4c5e-9d0e-7a1f2b3c4d5e"


def test_a_job_that_completes_anyway_was_only_asked_to_stop(page, app, client):
    app.run("work", "other_work\nqueue = 'other'", toml="[queues.other]\nconcurrency = 1")
    names = ("work", "work", "other_work")
    asked, beside, elsewhere = (client.enqueue(name, {"gate": "gate"}) for name in names)
    app.wait_for_trace("start", 3)
    page.goto(f"/jobs/{asked}")
    press(page, "Cancel job")
    expect(page.locator("[data-key=neighbours] a")).to_have_text([f"#{beside}"])
    app.open_gate()
    expect(page.locator(".notes")).to_have_text(
        "It was asked to stop, but completed before it did."
    )
    expect(page.locator("dl")).to_contain_text("Asked to stop by")
    expect(page.locator("main")).not_to_contain_text("Cancelled by")
    assert "Asked to stop by root" in app.cli("show", asked).stdout
    assert client.wait(elsewhere).state == "completed"


def test_the_latest_output_names_its_attempt(page, app, client):
    app.run(toml='[handlers.talker]\ncall = "tests.web.flows:talks_once"')
    page.goto(f"/jobs/{client.enqueue('talker')}")
    expect(page.locator(".output h2")).to_have_text("Earlier output, from attempt 1")
    expect(page.locator(".output pre")).to_have_text("first try")
    app.open_gate()
    expect(page.locator(".output h2")).to_have_text("Latest output, from attempt 2")
    page.get_by_role("link", name="All output").click()
    expect(page.locator(".output h2")).to_have_text(["Attempt 1", "Attempt 2"])
    expect(page.locator(".output pre")).to_have_text(["first try", "second try"])


def test_all_output_is_followed_in_bounded_pages(page, client, sql):
    """A daemon stores a few chunks each second, so this stores them itself."""
    job_id = client.enqueue("work")

    def write(first, last):
        sql(
            f"insert into queued.job_output select {job_id}, 1, 10 * n, 1,"
            f" 'line ' || lpad(n::text, 4, '0') || chr(10) from generate_series({first}, {last}) n"
        )

    write(0, 9)
    page.goto(f"/jobs/{job_id}/output")
    text = page.locator(".output pre")
    for first, last in ((10, 599), (600, 1299)):
        write(first, last)
        expect(text).to_contain_text(f"line {last:04}")
        assert len(text.inner_text().splitlines()) <= 500
    bottom = text.evaluate("each => each.getBoundingClientRect().bottom")
    assert bottom <= page.viewport_size["height"], "The last line is out of sight."
    expect(page.locator(".output h2")).to_have_text("Attempt 1, continued")
    page.get_by_role("link", name="From the start").click()
    expect(text).to_contain_text("line 0000")
    page.get_by_role("link", name="Next").click()
    expect(text).to_contain_text("line 0500")
    page.get_by_role("link", name="Follow the end").click()
    expect(text).to_contain_text("line 1299")


def test_a_celery_task_is_found_by_its_id_and_shown_as_a_call(page, client):
    envelope = {"headers": {"id": TASK_ID, "task": "shop.mail"}}
    day = {"__type__": "date", "__value__": "2027-01-05"}
    payload = {"args": [7, "<b>"], "kwargs": {"day": day}, "celery": envelope}
    _, retry = client.enqueue_many("shop.mail", [payload] * 2, group_key=TASK_ID)
    client.enqueue("not a task", group_key=TASK_ID)
    page.get_by_label("Search").fill(TASK_ID.upper())
    page.keyboard.press("Enter")
    page.wait_for_url(f"/jobs/{retry}")
    expect(page.locator("pre.call")).to_have_text("shop.mail(7, '<b>', day=date('2027-01-05'))")

    packed = json.dumps(envelope | {"body": base64.b64encode(b"no pickle").decode()})
    for payload, call in (
        ({"args": "(<Order 7>,)", "kwargs": "{}", "celery": packed}, "job(*(<Order 7>,))"),
        ({"args": [], "kwargs": {"to": "ana"}, "backend": "default"}, "job(to='ana')"),
        ({"args": [1], "kwargs": {}, "backend": "default", "task": "shop.tidy"}, "shop.tidy(1)"),
    ):
        page.goto(f"/jobs/{client.enqueue('job', payload)}")
        expect(page.locator("pre.call")).to_have_text(call)
