"""The on_cancel setting."""


def test_each_way_of_cancelling_enqueues_one_job(app, client, sql):
    handlers = "work\non_cancel = 'echo'", "echo\non_cancel = 'echo'"
    daemon = app.run(*handlers)
    running = client.enqueue("work", {"gate": "never"})
    app.wait_for_trace("start")
    child = client.enqueue("work", after=[running])
    expired = client.enqueue("work", after=[client.enqueue("other", delay="1h")], expires="50ms")
    replaced = client.enqueue("work", debounce_key="k", delay="1h")
    pending = client.enqueue("work", debounce_key="k", delay="1h")
    client.cancel(running, force=True)
    for job_id in (running, child, expired):
        assert client.wait(job_id, 30).state == "cancelled"
    for report in client.jobs(name="echo"):
        assert client.wait(report.id, 30).state == "completed"
    daemon.stop()

    assert replaced == pending or client.get(replaced).state == "cancelled"
    client.cancel(pending)
    client.cancel(pending)
    client.cancel(client.enqueue("other"))
    [report] = client.jobs(name="echo", state="pending")
    assert report.payload == {
        "job_id": pending,
        "name": "work",
        "message": "The job was cancelled.",
    }
    sql(f"select queued.purge(array[{pending}])")
    assert client.get(pending).state == "cancelled"
    client.cancel(report.id)
    assert sql(f"select queued.purge(array[{pending}])") == [(1,)]

    app.run("work", "echo")
    client.wait(client.enqueue("work"), 30)
    client.cancel(client.enqueue("work", delay="1h"))
    reported = sorted(job.failure_of for job in client.jobs(name="echo"))
    assert reported == [running, child, expired, pending]


def test_a_job_that_was_given_a_queue_is_reported_and_counted_under_its_handler(app, client, sql):
    app.run("work\non_cancel = 'echo'", "echo").stop()
    job_id = client.enqueue("work", queue="elsewhere")
    client.cancel(job_id)
    assert [job.failure_of for job in client.jobs(name="echo")] == [job_id]
    assert sql("select name from queued.job_stats where state = 'cancelled'") == [("work",)]
