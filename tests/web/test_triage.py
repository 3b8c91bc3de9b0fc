"""Causes of failure, bulk actions and the search, over HTTP."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from html import unescape

from queued.store.queue import bulk_actions

SAME_CAUSE = [
    ["no such customer 7", "no such customer 90210", "no such customer cus_9aXk2"],
    ["lost 123e4567-e89b-12d3-a456-426614174000", "lost abcdefab-0000-4000-8000-00000000000f"],
    ["can't mail ana@example.com about 'tea'", "can't mail bo@example.org about 'a book'"],
    ["Gateway error", "Gateway error\nwith details"],
    ["Gateway error after the card was charged"],
    ["elsewhere Gateway error"],
    ["HTTP 404 for order 7", "HTTP 404 for order 500"],
    ["HTTP 500 for order 7"],
    ["Client error '401 Unauthorized' for url 'https://example.com/1'"],
    ["Client error '429 Too Many Requests' for url 'https://example.com/1'"],
    ["bad zip code 28001", "bad zip code 08002"],
    ["x" * 300 + " before"],
    ["x" * 300 + " after"],
]


def listed(response):
    return {int(each) for each in re.findall(r'<tr data-key="(\d+)"', response.text)}


def confirm(operator, address, verb):
    return operator.post(f"/{verb}", data={"key": address.rpartition("/")[2]})


def test_a_cause_selects_exactly_its_jobs(failed, app, client, operator):
    expected = [set(failed(*errors)) for errors in SAME_CAUSE]
    expected.append(set(failed("no such customer 1", "no such customer 2", name="decline")))
    groups = json.loads(app.cli("jobs", "--by-error", "--json").stdout)
    found = [listed(operator.get("/jobs", params={"cause": each["cause"]})) for each in groups]
    assert sorted(map(sorted, found)) == sorted(map(sorted, expected))
    cause = groups[0]["cause"]
    assert {job.id for job in client.jobs(cause=cause)} == found[0]
    assert [each["count"] for each in groups] == [len(ids) for ids in found]
    assert app.cli("jobs", "--by-error", "--tenant", "a", "--group", "b").returncode == 0
    assert app.cli("retry", "--cause", cause, "--yes").stdout == "Retried 3 jobs.\n"
    assert {job.id for job in client.jobs() if job.retried_as} == expected[0]


def test_cancelling_a_cause_stops_the_jobs_that_wait_for_another_attempt(
    failed, app, client, operator
):
    failed("busy 1", name="decline", max_attempts=1)
    waiting, other = client.enqueue_many("decline", ["busy 2", "busy elsewhere"])
    app.until(lambda: all(client.get(each).message for each in (waiting, other)))
    [cause] = re.findall(r'<tr data-key="(\w{16})"', operator.get("/failures?name=decline").text)
    confirm(operator, operator.get(f"/cancel?cause={cause}").headers["location"], "cancel")
    assert [client.get(each).state for each in (waiting, other)] == ["cancelled", "pending"]


def test_simultaneous_confirmations_change_each_counted_job_once(client, operator):
    ids = client.enqueue_many("work", range(1100))
    cancelling = operator.get("/cancel?name=work").headers["location"]
    late = client.enqueue("work")
    client.cancel(ids[0])
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: confirm(operator, cancelling, "cancel"), range(3)))
    report = " ".join(operator.get(cancelling).text.split())
    assert "Cancelled 1,099 jobs" in report and "1 job had finished since the count" in report
    assert [job.id for job in client.jobs(state="pending")] == [late]


def test_a_cancellation_takes_the_newest_jobs_up_to_its_limit(client, monkeypatch):
    monkeypatch.setattr(bulk_actions, "MAX_JOBS", 2)
    perform = client.session.perform
    oldest, *_ = client.enqueue_many("work", range(3))
    key = perform(bulk_actions.prepare("cancel", bulk_actions.Selection(final=False), {}))
    assert perform(bulk_actions.get(key)).has_more
    assert [perform(bulk_actions.advance(key, "root")) for _ in range(2)] == [2, None]
    assert [job.id for job in client.jobs(state="pending")] == [oldest]


def test_the_search_forgives_case_and_spaces_and_says_what_is_unknown(client, operator, ana):
    job_id = client.enqueue(
        "Charge", owner="Zoë", tenant="acme", serial_key="Order:7", group_key="Report"
    )
    keyed = ana.post("/api/jobs", json={"name": "other", "unique_key": "Mine"}).json()["id"]
    for text, page in [
        ("cHARGE", "/?handler=Charge"),
        (" ZOË", "/jobs?owner=Zo%C3%AB"),
        ("Acme ", "/tenants?name=acme"),
        ("order:7", "/jobs?key=Order%3A7"),
        ("report", "/groups/progress?group=Report"),
    ]:
        assert operator.get("/search", params={"q": text}).headers["location"] == page
    assert listed(operator.get("/jobs?key=mine")) == {keyed}
    assert listed(operator.get("/jobs?tenant=acme+&name=charge")) == {job_id}
    assert operator.get(f"/search?q=%23{job_id}").headers["location"] == f"/jobs/{job_id}"
    assert [each["value"] for each in operator.get("/suggestions?q=A").json()] == [
        "acme",
        "ana",
        "ana",
    ]
    assert "“%” is unknown" in operator.get("/search?q=%25").text
    assert re.search("“chrage” is unknown.*>Charge<", operator.get("/jobs?name=chrage").text, re.S)


def test_error_pages_use_plain_words(operator):
    for path, status, words in [
        ("/jobs/x", 422, "“job id” must be a whole number."),
        ("/jobs?colour=red", 422, "“colour” is not a filter"),
        ("/failures?page=0", 422, "“page” must be at least 1."),
        ("/jobs?counts_as=failed", 422, "give the group too"),
        ("/retry?cause=x", 422, "cause must be an id"),
        ("/retry?state=pending", 422, "cannot be retried"),
        ("/cancel", 422, "Filter the jobs first"),
        ("/search?q=%00", 422, "The search"),
        ("/bulk/%00", 404, "has expired"),
        ("/nowhere", 404, "no page at this address"),
    ]:
        response = operator.get(path)
        assert response.status_code == status and words in response.text, path


def test_the_api_and_the_command_line_act_on_one_error_of_a_cause(
    failed, app, client, operator, ana
):
    busy = failed("said 'busy'", "said 'busy'", "said 'stolen'")[:2]
    [cause] = [each["cause"] for each in operator.get("/api/causes?name=charge").json()]
    errors = operator.get(f"/api/causes/{cause}/errors").json()
    assert [(each["count"], each["error"]) for each in errors] == [
        (2, "ValueError: said 'busy'"),
        (1, "ValueError: said 'stolen'"),
    ]
    assert json.loads(app.cli("jobs", "--errors", "--cause", cause, "--json").stdout) == errors
    chosen = errors[0]["cause"]
    assert sorted(job["id"] for job in operator.get(f"/api/jobs?cause={chosen}").json()) == busy
    asked = app.cli("retry", "--cause", cause, input="n\n").stderr
    assert chosen in asked and "said 'stolen'" in asked and "Retry 3 jobs?" in asked
    app.cli("retry", "--cause", chosen, "--yes")
    assert sorted(job.id for job in client.jobs() if job.retried_as) == busy
    assert ana.get("/api/causes").status_code == 403
    assert ana.get(f"/api/causes/{cause}/errors").status_code == 403
    assert operator.get("/api/causes/x/errors").status_code == 422


def test_a_groups_counts_link_to_the_members_that_they_counted(client, operator):
    retried, merged, left = (
        client.enqueue("work", group_key="g", unique_key=key) for key in ("a", "b", "c")
    )
    for job_id in (retried, merged, left):
        client.cancel(job_id)
    client.enqueue("work", unique_key="b")
    retry = client.retry(retried)
    client.retry(merged)
    page = operator.get("/groups/progress?group=g").text
    links = re.findall(r'<a href="(/jobs\?[^"]+)">(\d+)</a>', page)
    assert [(int(count), listed(operator.get(unescape(href)))) for href, count in links] == [
        (2, {retry, merged}),
        (1, {left}),
    ]
