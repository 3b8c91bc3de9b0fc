import re

import pytest

from queued.store.admin import tokens

PAGES = ("/", "/jobs", "/jobs/1", "/failures", "/daemons", "/retry")
FORMS = ("/jobs/1/cancel", "/jobs/1/retry", "/pause", "/resume", "/retry", "/logout")
PAGES += ("/jobs/1/output", "/tenants", "/schedules", "/groups", "/groups/progress")
PAGES += ("/cancel", "/bulk/a", "/search", "/suggestions", "/limits", "/pause")
FORMS += ("/schedules/run", "/cancel")


def sign_in(server, **fields):
    visitor = server.caller(None)
    response = visitor.post("/login", data={"token": server.token("root", "operator"), **fields})
    return visitor, response


def form_key(visitor):
    return re.search('name="form_key" value="(.+?)"', visitor.get("/").text)[1]


def test_only_operators_get_in(server, ana):
    for method, path in [("GET", page) for page in PAGES] + [("POST", form) for form in FORMS]:
        assert server.anyone.request(method, path).headers["location"].startswith("/login")
        assert ana.request(method, path).status_code == 403
    for token in (server.token("ana"), server.token("prometheus", "metrics"), "", "\0"):
        assert server.anyone.post("/login", data={"token": token}).status_code == 401
    assert server.anyone.get("/login?key=guess").status_code == 401


def test_a_form_from_elsewhere_changes_nothing(server, client):
    job_id = client.enqueue("work")
    (visitor, _), (other, _) = sign_in(server), sign_in(server)
    own = {"form_key": form_key(visitor)}
    for path in (*FORMS, f"/jobs/{job_id}/cancel"):
        assert visitor.post(path).status_code == 403
        assert visitor.post(path, data={"form_key": form_key(other)}).status_code == 403
        next_door = {"Sec-Fetch-Site": "same-site"}
        assert visitor.post(path, data=own, headers=next_door).status_code == 403
    assert visitor.post(f"/api/jobs/{job_id}/cancel").status_code == 401
    assert client.get(job_id).state == "pending"
    visitor.post(f"/jobs/{job_id}/cancel", data=own)
    assert client.get(job_id).cancel_requested_by == "root"


@pytest.mark.parametrize("ending", ["sign out", "revoke", "expire"])
def test_a_copied_cookie_ends_with_its_sign_in(server, client, sql, ending):
    visitor, response = sign_in(server)
    assert "HttpOnly" in response.headers["set-cookie"]
    copy = {"Cookie": response.headers["set-cookie"].partition(";")[0]}
    assert server.anyone.get("/", headers=copy).status_code == 200
    if ending == "sign out":
        visitor.post("/logout", data={"form_key": form_key(visitor)})
    elif ending == "revoke":
        client.session.perform(tokens.revoke("root"))
    else:
        sql("update queued.sign_in set expires_at = now()")
    assert server.anyone.get("/", headers=copy).status_code == 303


def test_signing_in_leads_only_to_this_site(server):
    for wanted in ("//q.example", "/\\q.example", "https://q.example", "/\t/q.example"):
        assert sign_in(server, next=wanted)[1].headers["location"] == "/"


def test_bad_addresses_get_a_page_that_says_so(operator):
    for path, status in [
        ("/nowhere", 404),
        (f"/jobs/{10**30}", 404),
        ("/jobs/x", 422),
        ("/?period=1y", 422),
        ("/?handler=%00", 422),
        ("/jobs?name=%00", 422),
        ("/jobs?state=lost", 422),
        ("/retry?since=soon", 422),
    ]:
        response = operator.get(path)
        assert (response.status_code, response.text.count("<h1")) == (status, 1), path
