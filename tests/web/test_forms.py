"""Every form acts once."""

import re
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.support.waiting import eventually
from tests.web.server import Server
from tests.web.test_outages import on_insert


@pytest.fixture
def form(operator, client):
    """The fields of "Run now" for a schedule that allows overlap."""
    client.schedules.put("report", "work", every="400d", overlap=True)
    once = re.search('name="once" value="(.+?)"', operator.get("/schedules").text)[1]
    return {"once": once, "name": "report"}


def run(caller, form):
    return caller.post("/schedules/run", data=form)


def test_a_repeat_at_another_server_waits_for_the_first_answer(operator, form, dsn, client, sql):
    def versions():
        return sql("select xmin::text from queued.sent_form")

    with Server(dsn) as other, ThreadPoolExecutor() as pool, psycopg.connect(dsn) as blocker:
        blocker.execute("select from queued.schedule for update")
        first = pool.submit(run, operator, form)
        begun = eventually(versions)
        second = pool.submit(run, other.as_("root", "operator"), form)
        eventually(lambda: versions() != begun)
        blocker.rollback()
        answers = [first.result(), second.result(), run(operator, form)]
    [job] = client.jobs()
    assert {(each.status_code, each.headers["location"]) for each in answers} == {
        (303, f"/jobs/{job.id}")
    }


def test_other_forms_of_the_page_and_a_new_page_act(operator, form, client):
    client.schedules.put("other", "work", every="400d")
    for change in ({}, {"name": "other"}, {"once": "a new page"}):
        run(operator, form | change)
    assert len(client.jobs()) == 3


def test_a_form_that_was_refused_or_failed_can_be_sent_again(operator, form, client, sql):
    form["name"] = "later"
    refused = run(operator, form)
    assert refused.status_code == 404 and "Nothing was done." in refused.text
    client.schedules.put("later", "work", every="400d")
    with on_insert(sql, "raise disk_full"):
        assert run(operator, form).status_code == 503
    assert run(operator, form).headers["location"] == f"/jobs/{client.jobs()[0].id}"


def test_a_form_that_may_have_acted_is_not_repeated(operator, form, client, sql):
    with on_insert(sql, "perform pg_terminate_backend(pg_backend_pid()), pg_sleep(30)"):
        assert "That may have been done" in run(operator, form).text
    assert "That may have been done" in run(operator, form).text
    assert client.jobs() == []


def test_keys_expire(operator, form, sql):
    run(operator, form)
    sql("update queued.sent_form set expires_at = now()")
    run(operator, form | {"once": "a new page"})
    assert sql("select expires_at > now() from queued.sent_form") == [(True,)]


def test_a_refusal_leads_back_only_to_this_site(operator, server):
    for referrer, is_linked in [
        (f"{server.url}/tenants?name=a", True),
        (f"{server.url}//q.example", False),
        (f"{server.url}0/tenants", False),
        ("https://q.example/tenants", False),
    ]:
        page = operator.post("/jobs/1/retry", headers={"Referer": referrer}).text
        assert ("Go back" in page) == is_linked, referrer
