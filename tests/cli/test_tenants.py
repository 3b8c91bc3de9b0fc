"""Tenants and the kinds of pause, from a terminal."""


def test_a_paused_tenant_shows_in_status_and_show(shell):
    client = shell.client
    [job_id, *_] = client.enqueue_many("work", range(3), tenant="big co")
    client.enqueue("work", owner="ana", delay="1h")
    client.enqueue("work", tenant="ana", after=[job_id])
    assert shell.ok("pause --tenant 'big co'").startswith("Paused tenant big co.")
    report = shell.json("status --by-tenant")
    assert [
        (each["tenant"], each["due"], each["scheduled"], each["blocked"], each["paused"])
        for each in report["tenants"]
    ] == [("big co", 3, 0, 0, True), ("ana", 0, 1, 1, False)]
    assert shell.json("status")["handlers"][0]["backlog"]["oldest_due_s"] is None
    assert "`queued resume --tenant 'big co'`" in shell.ok(f"show {job_id}")
    assert len(shell.json("jobs --tenant ana")) == 2
    shell.ok("resume --tenant 'big co'")
    assert shell.sql("select name from queued.pause") == []


def test_a_handler_and_a_queue_of_one_name_are_paused_apart(shell):
    shell.write_project()
    shell.add_config("\n[queues.ok]\nconcurrency = 1\n")
    shell.ok("pause ok")
    assert "`queued resume --queue ok`" in shell.run("resume --handler ok").stderr
    assert shell.sql("select kind, name from queued.pause") == [("queue", "ok")]
    assert 'No queue is named "boom"' in shell.run("pause --queue boom").stderr


def test_a_pause_refuses_a_tenant_in_another_letter_case(shell):
    shell.client.enqueue("work", tenant="Acme")
    for wrong in ("--tenant acme", "--tenant ' ACME' --for 1h"):
        refused = shell.run(f"pause {wrong}")
        assert refused.returncode == 2 and 'Did you mean "Acme"?' in refused.stderr
    assert shell.run("pause --handler WORK").returncode == 2
    assert shell.sql("select name from queued.pause") == []

    shell.client.enqueue("work", tenant="acme")
    for tenant in ("acme", "newcomer"):
        shell.ok(f"pause --tenant {tenant}")
    assert shell.sql("select name from queued.pause order by name") == [("acme",), ("newcomer",)]
