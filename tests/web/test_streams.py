from queued.store.admin import tokens
from queued.web.services import CONNECTIONS
from tests.web.server import Server, enqueue


def test_a_stream_tells_of_progress_and_ends_with_the_job(server, ana, app):
    code = "job.progress('importing', percent=40); pass_gate(); result = 7"
    job_id = enqueue(ana, payload={"code": code})
    stream = server.follow(ana, job_id)
    assert next(stream)["state"] == "pending"
    app.run("work")
    running = next(job for job in stream if job["phase"])
    assert running["percent"] == 40
    assert running.keys().isdisjoint({"last_error", "history", "meta"})
    app.open_gate()
    assert [(job["state"], job["result"]) for job in stream] == [("completed", 7)]
    resumed = ana.get(f"/api/jobs/{job_id}/events", headers={"Last-Event-ID": "completed"})
    assert resumed.status_code == 204


def test_a_stream_tells_of_a_new_priority(server, ana, client):
    job_id = enqueue(ana)
    stream = server.follow(ana, job_id)
    next(stream)
    for priority in (-1, -2):  # The first may come before the server has looked at the job.
        client.reschedule(job_id, priority=priority)
        assert next(stream)["priority"] == priority


def test_a_stream_tells_of_a_debounced_payload_that_keeps_its_time(server, ana):
    options = {"debounce_key": "k", "run_at": "2040-01-01T00:00:00Z"}
    stream = server.follow(ana, enqueue(ana, payload=0, **options))
    next(stream)
    for payload in (1, 2):
        enqueue(ana, payload=payload, **options)
        assert next(stream)["payload"] == payload


def test_200_streams_share_a_few_connections_and_outlive_them(server, ana, client, sql):
    ids = client.enqueue_many("work", range(200), owner="ana")
    streams = [server.follow(ana, job_id) for job_id in ids]
    client.close()
    ended = sql(
        "select pg_terminate_backend(pid) from pg_stat_activity"
        " where datname = current_database() and application_name = 'queued'"
    )
    assert 0 < len(ended) <= CONNECTIONS
    sql("select queued.cancel_many(%s::bigint[])", ids)
    for job_id, stream in zip(ids, streams, strict=True):
        seen = [(job["id"], job["state"]) for job in stream]
        assert seen == [(job_id, "pending"), (job_id, "cancelled")]


def test_revoking_a_token_ends_its_streams(server, ana, client):
    stream = server.follow(ana, enqueue(ana))
    client.session.perform(tokens.revoke("ana"))
    assert [job["state"] for job in stream] == ["pending"]


def test_sigterm_ends_open_streams_cleanly(dsn):
    with Server(dsn) as server:
        ana = server.as_("ana")
        stream = server.follow(ana, enqueue(ana))
        assert server.process.stop() == 0
        assert len(list(stream)) == 1
        assert not server.process.events("library.log")


def test_an_address_opens_one_stream_until_it_expires_or_is_revoked(server, ana, operator, sql):
    job_id = enqueue(operator, owner="ana", meta={"note": "for-operators"})
    ana.post(f"/api/jobs/{job_id}/cancel")
    route = f"/api/jobs/{job_id}/events/address"
    assert [each.post(route).status_code for each in (server.anyone, server.as_("bo"))] == [
        401,
        404,
    ]
    own, operators = (each.post(route).json()["path"] for each in (ana, operator))
    for path in (own, operators):
        events = server.anyone.get(path).text
        assert "id: cancelled" in events and "for-operators" not in events
    assert server.anyone.get(own, headers={"Last-Event-ID": "cancelled"}).status_code == 204
    assert server.caller(own.split("/")[-1]).get("/api/jobs").status_code == 401
    sql("delete from queued.token where name = 'ana'")
    assert [server.anyone.get(path).status_code for path in (own, operators)] == [404, 200]
    sql("update queued.stream_key set expires_at = now()")
    assert server.anyone.get(operators).status_code == 404
