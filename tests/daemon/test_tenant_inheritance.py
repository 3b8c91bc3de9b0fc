"""What a handler's jobs take from it, and pauses that a reload ends."""

import shutil
from pathlib import Path

import pytest

from queued import InvalidValue, NewJob

SPAWN = '[handlers.spawn]\ncall = "tenant_handlers:spawn"\n'


def test_a_child_inherits_the_tenant_and_its_owners_key_space(app, client):
    shutil.copy(Path(__file__).parents[1] / "support/tenant_handlers.py", app.folder)
    app.run(toml=SPAWN)

    def child(producer, options, **own):
        parent = client.wait(producer.enqueue("spawn", options, **own), 30)
        assert parent.result["tenant"] == parent.tenant
        return client.get(parent.result["child"])

    ana = client.as_owner("ana", tenant="acme")
    job = child(ana, {})
    assert (job.owner, job.tenant) == (None, "acme")
    assert child(ana, {"tenant": "other"}).tenant == "other"
    assert child(client, {}, tenant='"ñ\\').tenant == '"ñ\\'
    assert (
        child(client, {}, tenant="acme", after=[client.jobs(name="spawn")[0].id]).tenant == "acme"
    )
    assert child(client, {}).tenant is None

    anas, shared = (each.enqueue("child", unique_key="k") for each in (ana, client))
    keyed = {"owner": "ana", "unique_key": "k"}
    assert child(ana, keyed).id == anas
    assert child(client, keyed, owner="ana").id == shared
    assert child(client.as_owner("bob"), keyed).id == shared


def test_a_client_with_a_tenant_gives_it_to_every_job(client, monkeypatch):
    monkeypatch.setenv("QUEUED_JOB_ID", "1")
    monkeypatch.setenv("QUEUED_INHERITED_OPTIONS", '{"tenant": "inherited"}')
    ana = client.as_owner("ana", tenant="acme")
    ids = [ana.enqueue("work"), *ana.as_owner("ana").enqueue_all([NewJob("work")])]
    assert [job.id for job in client.jobs(tenant="acme")] == ids[::-1]
    ana.cancel(ids[0])
    assert ana.get(ana.retry(ids[0])).tenant == "acme"
    for mistake in (
        lambda: ana.enqueue("work", tenant="other"),
        lambda: ana.as_owner("ana", tenant="other"),
        lambda: client.as_owner("ana", tenant=""),
        lambda: client.enqueue("work", tenant=7),
        lambda: client.jobs(tenant=""),
    ):
        with pytest.raises(InvalidValue, match="tenant") as refused:
            mistake()
        assert refused.value.field == "tenant"


def test_a_reload_says_that_a_handler_has_left_a_paused_queue(app, client, sql):
    shutil.copy(Path(__file__).parents[1] / "support/tenant_handlers.py", app.folder)
    sql("insert into queued.pause (kind, name) values ('queue', 'default'), ('handler', 'fast')")
    daemon = app.run(toml=SPAWN)
    job_id = client.enqueue("spawn")
    app.configure(toml=SPAWN + 'queue = "fast"\n[queues.fast]\nconcurrency = 1')
    assert "spawn has moved from the paused queue default to fast" in app.cli("reload").stderr
    daemon.wait_for("daemon.handler_unpaused", handler="spawn", old_queue="default", queue="fast")
    assert client.wait(job_id, 30).state == "completed"
