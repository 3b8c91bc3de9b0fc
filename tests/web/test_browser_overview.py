"""The overview's health, charts and totals in Chromium, and a page's own EventSource."""

# ruff: noqa: F811  (the imported fixtures are parameters too)
import signal
from datetime import UTC, datetime, timedelta
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from playwright.sync_api import expect

from queued.store.reports import job_stats, trends
from tests.support.waiting import eventually
from tests.web.server import enqueue, scrape
from tests.web.test_browser import browser, page  # noqa: F401


def test_attempts_that_fail_and_will_be_retried_show_everywhere(page, app, client, operator):
    app.run("work", defaults='backoff = "1h"\nmax_attempts = 5')
    waiting = client.enqueue("work", {"code": "result = queued.wait('Not yet', '1h')"})
    eventually(lambda: client.get(waiting).message == "Not yet")
    client.enqueue_many("work", [{"code": "result = queued.fail('No answer')"}] * 6)
    page.goto("/")
    sentence = "6 of 6 attempts of work failed"
    expect(page.locator(".health")).to_contain_text(sentence)
    expect(page.locator("h1")).to_have_text("Attempts are failing")
    chart = page.locator(".chart:has-text('Failures')")
    expect(chart.locator(".figure")).to_have_text("6 attempts in 1h, 0 final")
    expect(chart.locator("path.bars")).to_be_visible()
    figures = scrape(operator)
    assert figures["queued_failed_attempts_total", "work"] == 6
    assert figures["queued_handler_failing", "work"] == 1
    assert sentence in app.cli("status").stdout and sentence in app.cli("doctor").stdout


def test_the_chart_and_the_table_cover_the_whole_range(page, client, sql):
    sql("""insert into queued.job_stats
        select date_bin(unit, now() - age, 'epoch'), 'old', 'completed', 0, 0, jobs, jobs, 0
        from (values (interval '1min', interval '59min', 1), ('1h', '23h 59min', 20),
            ('1h', '6d 23h 59min', 300), ('1h', '7d 2h', 4000)) past(unit, age, jobs)""")
    for period, hours, total in (("1h", 1, 1), ("24h", 24, 21), ("7d", 168, 321)):
        page.goto(f"/?period={period}")
        expect(page.locator(".chart:has-text('Throughput') strong")).to_have_text(str(total))
        expect(page.locator(f"td[data-label='Completed, {period}']")).to_have_text(str(total))
        totals = client.session.perform(job_stats.totals(timedelta(hours=hours)))
        assert totals["old"].completed == total
    week_ago = datetime.now(UTC) - timedelta(days=7)
    expect(page.locator(".axis").first).to_contain_text(f"{week_ago:%-d %b}")


def test_a_short_backlog_keeps_its_peak_in_every_range(page, client, sql):
    sql("""insert into queued.backlog_sample
        select date_trunc('hour', now()) - interval '5h' + n * interval '1min',
            jsonb_build_object('earlier', case n when 7 then 900 else 1 end)
        from generate_series(0, 59) n""")
    for due in ({"work": 5}, {"work": 3700}, {"work": 20}, {}):
        client.session.perform(trends.record_backlog(due))
    for period in ("1h", "24h", "7d"):
        page.goto(f"/?period={period}")
        expect(page.locator(".chart:has-text('Backlog')")).to_contain_text("work: 3,700")
    expect(page.locator(".chart:has-text('Backlog')")).to_contain_text("earlier: 900")


def test_each_handler_keeps_its_own_peaks_over_a_week(page, client, sql):
    sql("""insert into queued.backlog_sample
        select date_trunc('hour', now()) - days * interval '24h' + n * interval '1min',
            case n when 7 then jsonb_build_object('large', 1000 * days)
                when 40 then jsonb_build_object('small', 10 * days) else '{"large": 1}' end
        from generate_series(1, 9) days, generate_series(0, 59) n where days not in (7, 8)""")
    for due in ({"large": 900}, {"small": 7}, {"large": 2, "small": 3}, {}):
        client.session.perform(trends.record_backlog(due))
    old = sql("select due from queued.backlog_sample where minute < now() - interval '2h'")
    assert sorted((due["large"], due["small"]) for [due] in old) == [
        (1000 * days, 10 * days) for days in range(1, 7)
    ]
    chart = page.locator(".chart:has-text('Backlog')")
    for period in ("1h", "24h", "7d"):
        page.goto(f"/?period={period}")
        expect(chart).to_contain_text("large: 900")
        expect(chart).to_contain_text("small: 7")
        expect(chart.locator("path.line")).to_have_count(2)
    for days in range(1, 7):
        expect(chart).to_contain_text(f"large: {days},000 small: {days}0")
    expect(chart.locator(".scale span").first).to_have_text("6k")
    client.enqueue("small", delay="1h")
    page.goto("/?period=7d&handler=small")
    expect(chart.locator(".scale span").first).to_have_text("60")
    client.session.perform(trends.record_backlog({"small": 75}))
    expect(chart).to_contain_text("small: 75")


def test_several_daemons_are_added_up_and_one_that_stops_is_named(page, app, client):
    app.configure("work", toml="[queues.default]\nconcurrency = 2")
    app.start()
    app.configure(
        "work",
        toml="[queues.default]\nconcurrency = 3",
        daemon='state_dir = "second"',
        file="second.toml",
    )
    second = app.start(env={"QUEUED_CONFIG": "second.toml"})
    client.enqueue_many("work", [{"gate": "gate"}] * 9)
    page.goto("/")
    expect(page.locator(".chart:has-text('Backlog') .figure")).to_have_text("4 due, 5 running")
    page.get_by_role("link", name="2 daemons are running").click()
    expect(page.locator("td[data-label=Running]")).to_have_text(["2", "3"])
    expect(page.locator("[data-key=queues] [data-label=Slots]")).to_have_text("5")
    second.signal(signal.SIGTERM)
    page.goto("/")
    expect(page.locator("h1.warn")).to_have_text("A daemon is stopping")
    app.open_gate()
    second.wait()
    expect(page.locator("h1")).to_have_text("Keeping up")
    expect(page.locator(".health")).to_contain_text("1 daemon is running")


def test_a_broken_handler_is_named_with_its_error(page, app, client):
    app.write("fragile.py", "import os\ndef run(payload): os._exit(1)")
    app.run("work", toml='[handlers.fragile]\ncall = "fragile:run"')
    page.goto("/")
    expect(page.locator("h1")).to_have_text("Keeping up")
    # The job ends its worker, and the next worker has to load the new code.
    app.write("fragile.py", "import not_installed")
    client.enqueue("fragile")
    expect(page.locator("h1.bad")).to_have_text("A handler is broken")
    page.locator(".handlers tr:has-text('fragile')").get_by_role("link", name="broken").click()
    expect(page.locator("td .bad")).to_contain_text("fragile cannot be loaded")
    expect(page.locator("td .bad")).to_contain_text("not_installed")
    page.goto("/?handler=work")
    expect(page.locator("h1")).to_have_text("Keeping up")


def test_an_unknown_handler_is_said_to_be_unknown(page, client, operator):
    client.enqueue("send-mail")
    eventually(lambda: operator.get("/?handler=send-mail").status_code == 200)
    assert page.goto("/?handler=sned-mail").status == 404
    expect(page.locator("main")).to_contain_text('is unknown: did you mean "send-mail"?')


@pytest.fixture
def other_origin(tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        Thread(target=site.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{site.server_port}"
        site.shutdown()


def test_a_page_of_another_origin_follows_a_job(browser, other_origin, server, ana, client):
    job_id = enqueue(ana)
    path = ana.post(f"/api/jobs/{job_id}/events/address").json()["path"]
    with browser.new_page() as shop:
        shop.goto(other_origin)
        shop.evaluate(
            """address => {
                const events = new EventSource(address);
                events.onmessage = (event) => { document.title = JSON.parse(event.data).state; };
            }""",
            server.url + path,
        )
        expect(shop).to_have_title("pending")
        client.cancel(job_id)
        expect(shop).to_have_title("cancelled")
