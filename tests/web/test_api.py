import json
import subprocess
import sys
from pathlib import Path

import pytest

from queued.store.queue import output
from tests.web.server import Server, enqueue

BOOM = {"code": "raise ValueError('secret-marker')"}


def test_a_job_is_stored_with_its_options_and_its_payload_unchanged(server, client):
    ana = server.as_("ana", max_priority=10)
    payload = {"z": [1e22, 2**70, None], "a": "ñ\U0001f600"}
    options = {"priority": 3, "max_attempts": 7, "run_at": "2100-01-01T01:00:00+01:00"}
    response = ana.post("/api/jobs", json={"name": "work", "payload": payload, **options})
    job = client.get(response.json()["id"])
    assert response.status_code == 202
    assert (job.owner, job.priority, job.max_attempts) == ("ana", 3, 7)
    assert job.run_at.isoformat() == "2100-01-01T00:00:00+00:00"
    assert json.dumps(job.payload) == json.dumps(payload) == json.dumps(response.json()["payload"])
    assert ana.get(response.headers["location"]).json() == response.json()
    assert client.get(enqueue(ana, payload=None)).payload is None


def test_a_body_from_a_file_with_a_byte_order_mark_needs_no_content_type(ana):
    assert ana.post("/api/jobs", content=b'\xef\xbb\xbf{"name": "work"}\r\n').status_code == 202


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ('"name": ""', "name"),
        ('"name": "a\\u0000"', "name"),
        ('"payload": {"a": NaN}', "payload"),
        ('"payload": "\\ud800"', "payload"),
        ('"payload": ' + "[" * 300 + "]" * 300, "payload"),
        ('"priority": true', "priority"),
        ('"max_attempts": 0', "max_attempts"),
        ('"run_at": "2100-01-01T00:00:00"', "run_at"),
        ('"run_at": "0001-01-01T00:00:00+05:00"', "run_at"),
        ('"delay": 5', "delay"),
        ('"delay": "soon"', "delay"),
        ('"after": [999999999]', "after"),
        ('"owner": "bob"', "owner"),
        ('"priorty": 1', "priorty"),
        ('"connection": 1', "connection"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_field_is_named_and_nothing_is_stored(ana, client, fields, field):
    response = ana.post("/api/jobs", content=f'{{"name": "work", {fields}}}')
    assert (response.status_code, response.json()["field"]) == (422, field)
    assert client.jobs() == []


def test_bodies_that_are_not_json_or_too_large_are_refused(ana, client):
    for body in (b"", b"{", b"\xff", b"[" * 100_000, b"9" * 5000):
        assert ana.post("/api/jobs", content=body).status_code == 400
    megabytes = [b" " * 2**20] * 18
    assert ana.post("/api/jobs", content=b"".join(megabytes)).status_code == 413
    assert ana.post("/api/jobs", content=iter(megabytes)).status_code == 413
    assert client.jobs() == []


def test_every_route_needs_a_token_that_is_for_jobs(server, ana):
    job = f"/api/jobs/{enqueue(ana)}"
    routes = [("GET", path) for path in ("/api/jobs", job, f"{job}/events")]
    routes += [("POST", path) for path in ("/api/jobs", f"{job}/cancel", f"{job}/retry")]
    callers = [(server.anyone, 401), (server.caller("x"), 401), (server.as_("p", "metrics"), 403)]
    for caller, status in callers:
        assert {caller.request(*route).status_code for route in routes} == {status}


def test_anothers_job_is_out_of_reach_by_id_list_key_or_parent(server, ana, operator, app):
    bob = server.as_("bob")
    hers = enqueue(ana, unique_key="k", serial_key="s", delay="1h")
    for method, tail in [("GET", ""), ("GET", "/events"), ("POST", "/cancel"), ("POST", "/retry")]:
        assert bob.request(method, f"/api/jobs/{hers}{tail}").status_code == 404
    assert bob.get("/api/jobs").json() == []
    assert bob.get("/api/jobs?owner=ana").status_code == 422
    assert bob.post("/api/jobs", json={"name": "work", "after": [hers]}).status_code == 422
    his = enqueue(bob, unique_key="k", serial_key="s")
    assert his != hers == enqueue(ana, unique_key="k")
    app.run("work").wait_for("job.completed", job_id=his)
    assert [job["state"] for job in operator.get("/api/jobs").json()] == ["completed", "pending"]


def test_only_operators_see_or_search_diagnostics(server, ana, operator, app):
    job_id = enqueue(ana, payload={"code": "raise ValueError('secret' + '-marker')"})
    stream = server.follow(ana, job_id)
    app.run("work")
    events = list(stream)
    assert events[-1]["state"] == "failed"
    assert "secret-marker" not in json.dumps(events)
    for path in ("/api/jobs", f"/api/jobs/{job_id}", f"/api/jobs/{job_id}/events"):
        assert "secret-marker" not in ana.get(path).text
        assert "secret-marker" in operator.get(path).text
    assert ana.get("/api/jobs?error=secret").status_code == 403
    assert ana.get(f"/api/jobs?cause={'0' * 16}").status_code == 403
    assert operator.get(f"/api/jobs?cause={'0' * 16}").json() == []
    assert len(operator.get("/api/jobs?error=secret").json()) == 1


def test_only_an_operator_kills_a_job(ana, operator, app, client):
    app.run(toml='[handlers.sleep]\ncommand = ["sleep", "100"]')
    job_id = client.enqueue("sleep", owner="ana")
    app.until(lambda: client.get(job_id).state == "running")
    path = f"/api/jobs/{job_id}/cancel?force=true"
    assert (ana.post(path).status_code, client.get(job_id).state) == (422, "running")
    assert operator.post(path).json()["state"] == "cancel_requested"
    assert client.wait(job_id, 30).state == "cancelled"


def test_cancel_and_retry_follow_the_state_and_can_be_repeated(ana, app, client):
    done, failed, waiting = enqueue(ana), enqueue(ana, payload=BOOM), enqueue(ana, delay="1h")
    app.run("work")
    client.wait(done), client.wait(failed)
    for path in (f"{done}/cancel", f"{failed}/cancel", f"{done}/retry", f"{waiting}/retry"):
        assert ana.post(f"/api/jobs/{path}").status_code == 409
    for _ in range(2):
        job = ana.post(f"/api/jobs/{waiting}/cancel").json()
        assert (job["state"], job["cancel_requested_by"]) == ("cancelled", "ana")
    first, second = (ana.post(f"/api/jobs/{failed}/retry").json() for _ in range(2))
    assert (first["retry_of"], first["owner"], first["id"]) == (failed, "ana", second["id"])


def test_a_tokens_handlers_confine_both_enqueue_and_retry(server, client):
    shop = server.as_("shop", handlers=["mail"])
    enqueue(shop, "mail")
    assert shop.post("/api/jobs", json={"name": "refund"}).status_code == 403
    refund = client.cancel(client.enqueue("refund", owner="shop")).id
    assert shop.post(f"/api/jobs/{refund}/retry").status_code == 403
    assert len(client.jobs()) == 2


def test_pages_are_bounded_in_jobs_and_bytes_and_lead_to_every_job(ana, client):
    ids = client.enqueue_many("work", ["x" * 9_000_000] * 2 + [1, 2, 3, 4], owner="ana")
    client.enqueue("other", owner="ana")
    pages, link = [], {"url": "/api/jobs?limit=3&name=work&state=PENDING"}
    while link:
        response = ana.get(link["url"])
        pages.append([job["id"] for job in response.json()])
        link = response.links.get("next")
    assert pages == [ids[:2:-1], [ids[2], ids[1]], [ids[0]]]
    for query, field in [("limit=201", "limit"), ("stat=failed", "stat"), ("since=x", "since")]:
        assert ana.get(f"/api/jobs?{query}").json()["field"] == field


def test_a_search_by_name_finds_jobs_wherever_they_wait(ana, app):
    daemon = app.run("work")
    done, running = enqueue(ana), enqueue(ana, payload={"gate": "gate"}, serial_key="s")
    daemon.wait_for("job.completed", job_id=done)
    daemon.wait_for("job.started", job_id=running)
    ids = [done, running, enqueue(ana, payload={"gate": "gate"})]
    ids += [enqueue(ana, **o) for o in ({"delay": "1h"}, {"serial_key": "s"}, {"after": [running]})]
    enqueue(ana, "other")
    assert [job["id"] for job in ana.get("/api/jobs?name=work").json()] == ids[::-1]


def test_a_token_that_polls_too_fast_is_told_to_wait_and_others_are_not(dsn):
    with Server(dsn, "--poll-rate", "1") as server:
        ana = server.as_("ana")
        answers = [ana.get("/api/jobs") for _ in range(30)]
        refused = [answer for answer in answers if answer.status_code == 429]
        assert answers[0].status_code == 200 and refused[0].headers["retry-after"] == "1"
        assert server.as_("bob").get("/api/jobs").status_code == 200
        enqueue(ana)


def test_the_api_keeps_to_its_own_schema(server, client, tmp_path):
    job_id = client.cancel(client.enqueue("work", owner="fuzz")).id
    # The schema cannot say that a parent must exist, or that NUL cannot be stored. And a stream
    # ends only with its job, so it is given one that has ended.
    (tmp_path / "schemathesis.toml").write_text(f"""
        [checks.positive_data_acceptance]
        expected-statuses = ["2xx", 403, 404, 409, 422]
        [[operations]]
        include-operation-id = "follow_job"
        parameters = {{ "path.id" = {job_id} }}
    """)
    options = "--checks all --phases examples,coverage,fuzzing --seed 1 --max-examples 20"
    result = subprocess.run(
        [
            Path(sys.executable).with_name("schemathesis"),
            *("run", f"{server.url}/openapi.json", *options.split()),
            *("--header", f"Authorization: Bearer {server.token('fuzz')}"),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert len(client.jobs()) > 5


def test_only_operators_read_output_and_a_cursor_resumes_it(ana, operator, client):
    job_id = enqueue(ana)
    client.session.perform(output.store([output.NewChunk(job_id, 7, 0, 1, "é\n")], []))
    path = f"/api/jobs/{job_id}/output"
    assert ana.get(path).status_code == 403
    first = operator.get(path).json()
    assert ([part["text"] for part in first["parts"]], first["finished"]) == (["é\n"], False)
    client.session.perform(output.store([output.NewChunk(job_id, 7, 10, 1, "end\n")], []))
    client.cancel(job_id)
    rest = operator.get(path, params={"after": first["cursor"]}).json()
    part = {"attempt": 1, "starts_attempt": False, "omitted_bytes": 7, "text": "end\n"}
    assert (rest["parts"], rest["finished"]) == ([part], True)
    assert operator.get(path, params={"after": "x"}).status_code == 422
    assert operator.get("/api/jobs/999999999/output").status_code == 404
