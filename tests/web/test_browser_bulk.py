"""Causes, scopes, groups and the reports of bulk actions, in Chromium."""

# ruff: noqa: F811

from concurrent.futures import ThreadPoolExecutor
from itertools import product

import httpx
import psycopg
from playwright.sync_api import expect

from tests.web.server import Server, enqueue
from tests.web.test_browser import browser, page, press  # noqa: F401


def follow(within, name):
    within.get_by_role("link", name=name, exact=True).click()


def listed(page):
    expect(page.locator("h1")).to_have_text("Jobs")
    return sorted(int(row.get_attribute("data-key")) for row in page.locator("tbody tr").all())


def test_one_error_of_a_cause_is_chosen_and_its_retries_are_followed(page, failed, client, app):
    busy = failed("bank said 'busy'", "bank said 'busy'")
    stolen = failed("bank said 'stolen'")
    failed('{"error": "rate_limited"}', '{"error": "card_declined"}')
    page.goto("/failures")
    expect(page.locator(".failures td.n")).to_have_text(["3", "1", "1"])
    page.get_by_role("link", name="Retry…").first.click()
    errors = page.locator("[data-key=errors] .row")
    expect(errors).to_contain_text(
        ["2 ValueError: bank said 'busy'", "1 ValueError: bank said 'st"]
    )
    follow(errors.last, "1")
    assert listed(page) == stolen
    page.go_back()
    follow(errors.first, "Only these…")
    expect(errors).to_contain_text(["bank said 'busy'"])
    app.cli("pause", "charge")
    press(page, "Retry 2")
    states = page.locator("[data-key=states] .row")
    expect(states).to_have_text(["pending 2"], use_inner_text=True)
    app.cli("resume", "charge")
    expect(states).to_have_text(["failed Why they failed 2"], use_inner_text=True)
    follow(states, "2")
    assert [client.get(each).retry_of for each in listed(page)] == busy
    assert client.get(stolen[0]).retried_as is None


def test_a_handlers_failure_shows_behind_200_larger_causes(page, failed):
    failed(*["no " + "".join(word) for word in product("abcdef", repeat=3)][:201] * 2)
    failed("the rare one", name="decline")
    page.goto("/?handler=decline")
    expect(page.locator(".failures .error")).to_have_text(["the rare one"])
    page.goto("/failures?name=decline")
    expect(page.locator(".failures .error")).to_have_text(["the rare one"])


def test_a_group_that_is_reached_from_a_job_leaves_out_other_owners(page, client, server, ana):
    anas, bos = (enqueue(each, group_key="import") for each in (ana, server.as_("bo")))
    shared = client.enqueue("work", group_key="import")
    page.goto("/cancel?group=import")
    expect(page.locator("[data-key=owners] .row")).to_contain_text(["ana", "bo", "No owner"])
    for job_id, left in ((shared, [bos, anas]), (anas, [bos])):
        page.goto(f"/jobs/{job_id}")
        follow(page, "import")
        follow(page, "Cancel…")
        press(page, "Cancel 1")
        expect(page.locator("h1")).to_have_text("Cancelled 1 job")
        assert [job.id for job in client.jobs(state="pending")] == left


def test_a_count_links_to_the_jobs_that_it_counted(page, client):
    due = client.enqueue("work", tenant="acme")
    later = client.enqueue("work", tenant="acme", delay="1h")
    blocked = client.enqueue("work", tenant="acme", after=[due])
    for path, label, expected in (
        ("/", "Due", [due]),
        ("/", "Later", [later, blocked]),
        ("/tenants", "Later", [later]),
        ("/tenants", "Blocked", [blocked]),
    ):
        page.goto(path)
        follow(page.locator(f"td[data-label={label}]"), str(len(expected)))
        assert listed(page) == expected


def test_a_running_job_is_only_asked_to_stop_and_may_complete(page, app, client):
    app.run("work")
    running = client.enqueue("work", {"code": "pass_gate()"}, tenant="acme")
    pending = client.enqueue("unserved", tenant="acme")
    app.until(lambda: client.get(running).state == "running")
    page.goto("/cancel?tenant=acme")
    press(page, "Cancel 2")
    expect(page.locator("h1")).to_have_text("Cancelled 1 job, and asked 1 to stop")
    states = page.locator("[data-key=states] .row")
    expect(states).to_contain_text(["Still running"])
    app.open_gate()
    expect(states).to_have_text(["completed Finished their work anyway 1"], use_inner_text=True)
    follow(page, "See the cancelled jobs")
    assert listed(page) == [pending]


def test_failures_appear_in_a_groups_bar_and_figures(page, app, client):
    client.enqueue_many("work", [{}] * 3 + [{"code": "1 / 0"}], group_key="small")
    client.enqueue_many("work", [{}] * 700 + [{"code": "1 / 0"}], group_key="large")
    page.goto("/groups")
    figures = page.locator(".group-progress")
    expect(figures).to_have_text(["0 of 701 completed", "0 of 4 completed"])
    app.run("work")
    expect(figures).to_have_text(["700 of 701 completed, 1 failed", "3 of 4 completed, 1 failed"])
    follow(page, "large")
    expect(page.locator(".progress")).to_contain_text("700 of 701 completed, 1 failed")
    assert page.locator(".state-bar .failed").bounding_box()["width"] > 5


def test_an_action_that_a_server_stop_interrupts_is_finished_later(page, app, client, dsn, sql):
    ids = client.enqueue_many("work", range(1100))
    sql("select queued.cancel_many(array(select id from queued.pending), 'test')")
    page.goto("/retry?state=cancelled")
    key = page.url.rpartition("/")[2]
    advancing = (
        "select pid from pg_stat_activity where datname = current_database() and state = 'active'"
        " and query ~ 'advance_bulk_action' and pid <> pg_backend_pid()"
    )
    with psycopg.connect(dsn) as holder, Server(dsn) as stopped, ThreadPoolExecutor() as pool:
        holder.execute("select from queued.job where id = %s for update", [ids[700]])
        sent = pool.submit(stopped.as_("eva", "operator").post, "/retry", data={"key": key})
        app.until(lambda: sql("select 1 from queued.bulk_action where handled > 0"), "a batch")
        stopped.process.kill()
        assert isinstance(sent.exception(), httpx.TransportError)
        app.until(lambda: not sql(advancing), "the second batch to be given up")
    expect(page.locator("h1")).to_have_text("Retried 500 jobs so far")
    expect(page.locator("main")).to_contain_text("600 of 1,100 jobs remain")
    press(page, "Continue")
    expect(page.locator("h1")).to_have_text("Retried 1,100 jobs")
    assert sorted(job.retry_of for job in client.jobs(state="pending", limit=5000)) == list(ids)
