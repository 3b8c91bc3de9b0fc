"""A limit that a job sets for its own attempt."""


def test_a_job_sets_its_own_timeout(app, client, sql):
    app.run(
        "work\ntimeout = 'none'",
        "async_work",
        "other_work\ntimeout = '300ms'\nmax_attempts = 2\nbackoff = '1ms'",
    )
    native = client.enqueue("work", {"code": "job.set_timeout(0.1); hold_gil(60)"})
    awaiting = client.enqueue(
        "async_work", {"code": "job.set_timeout(0.1); awaited = asyncio.sleep(60)"}
    )
    longer = client.enqueue("other_work", {"code": "job.set_timeout(60); time.sleep(60)"})
    bad = client.enqueue("work", {"code": "job.set_timeout(float('nan'))"}, max_attempts=1)

    def attempts(job_id):
        assert client.wait(job_id, 30).state == "failed"
        return sql("select outcome, error from queued.attempt where job_id = %s", job_id)

    own = [("timeout", "It ran past the timeout of 100ms that it had set")]
    assert attempts(native) == attempts(awaiting) == own
    assert attempts(longer) == [("timeout", "It ran past its timeout of 300ms")] * 2
    assert "seconds must be a number above zero" in attempts(bad)[0][1]

    # Quick jobs run in batches, and a limit ends with the job that set it.
    quick = {"code": "job.set_timeout(0.2)"}
    client.wait(client.enqueue_many("work", [quick] * 200)[-1], 30)
    stuck = {"code": "job.set_timeout(0.1); time.sleep(60)"}
    first, *others = client.enqueue_many("work", [stuck, quick, {"seconds": 0.5}, *[quick] * 20])
    assert attempts(first) == own
    assert {client.wait(job_id, 30).state for job_id in others} == {"completed"}
