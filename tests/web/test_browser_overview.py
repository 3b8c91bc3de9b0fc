"""The overview's health, charts and totals in Chromium, and a page's own EventSource."""

# ruff: noqa: F811  (the imported fixtures are parameters too)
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
