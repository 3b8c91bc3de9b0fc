"""Every row of the table of what a handler may do."""

import pytest

UNSTORABLE = "The job ran, but its result could not be stored."
RETURNS = [
    ("None", "completed", 1, None, None),
    ("[1, (2, 3), False]", "completed", 1, None, [1, [2, 3], False]),
    ("0", "completed", 1, None, 0),
    ("queued.success('Sent', data={'a': 1})", "completed", 1, "Sent", {"a": 1}),
    ("queued.fail('No', retry=False, data=7)", "failed", 1, "No", 7),
    ("queued.fail('Not yet')", "failed", 3, "Not yet", None),
    ("{'success': True, 'message': 'Done', 'data': [1]}", "completed", 1, "Done", [1]),
    ("{'success': False, 'message': 'No', 'retry': False}", "failed", 1, "No", None),
    ("{'success': False, 'message': 'No', 'delay': 0.0001}", "failed", 3, "No", None),
    ("{'success': True, 'rows': 2}", "completed", 1, None, {"success": True, "rows": 2}),
    ("{'success': False, 'why': 'secret'}", "failed", 1, "The job failed.", None),
    ("{'success': 'yes'}", "completed", 1, None, {"success": "yes"}),
    ("queued.success('a\\0b\\ud800')", "completed", 1, "a\\x00b\\ud800", None),
    ("job.progress('a\\0\\ud800')", "completed", 1, None, None),
    ("open('queued.toml')", "failed", 1, UNSTORABLE, None),
    ("[]; result.append(result)", "failed", 1, UNSTORABLE, None),
    ("[]\nfor _ in range(10000): result = [result]", "failed", 1, UNSTORABLE, None),
    ("'a\\0'", "failed", 1, UNSTORABLE, None),
    ("'\\ud800'", "failed", 1, UNSTORABLE, None),
    ("float('nan')", "failed", 1, UNSTORABLE, None),
    ("'x' * 17_000_000", "failed", 1, UNSTORABLE, None),
]
RAISES = [
    ("raise ValueError('secret')", 1, "ValueError: secret"),
    ("raise ConnectionResetError('secret')", 3, "ConnectionResetError: secret"),
    ("json.loads('')", 3, "JSONDecodeError"),
    ("raise SystemExit(0)", 1, "SystemExit: 0"),
    ("raise KeyboardInterrupt", 1, "KeyboardInterrupt"),
    ("raise asyncio.CancelledError", 1, "CancelledError"),
    ("raise ValueError('x' * 50_000_000)", 1, "ValueError: xxx"),
    ("raise ValueError('\\0\\ud800')", 1, "ValueError: \\x00\\ud800"),
    ("class Odd(Exception):\n def __str__(self): 1/0\nraise Odd", 1, "Odd"),
    ("job.enqueue('x', delay=5)", 1, "InvalidValue: delay must be a timedelta"),
]
both_kinds = pytest.mark.parametrize("name", ["work", "async_work"])


@both_kinds
def test_what_a_handler_returns_decides_the_job(app, client, name):
    app.run(name)
    ids = client.enqueue_many(name, [{"code": f"result = {row[0]}"} for row in RETURNS])
    for job_id, (code, *expected) in zip(ids, RETURNS, strict=True):
        job = client.wait(job_id, 30)
        assert [job.state, job.attempts, job.message, job.result] == expected, code
        assert len(app.trace("start", id=job_id)) == len(job.history) == job.attempts, code


@both_kinds
def test_an_exception_is_final_unless_retry_on_names_it(app, client, name):
    app.run(f'{name}\nretry_on = ["ConnectionError", "json.JSONDecodeError"]')
    ids = client.enqueue_many(name, [{"code": row[0]} for row in RAISES])
    for job_id, (code, attempts, error) in zip(ids, RAISES, strict=True):
        job = client.wait(job_id, 30)
        assert (job.state, job.attempts, job.message) == ("failed", attempts, "The job failed."), (
            code
        )
        assert job.last_error.startswith(error), code
        assert "Traceback" in job.history[-1].diagnostics
        assert len(job.history[-1].diagnostics) < 33_000
    assert client.wait(client.enqueue(name), 30).state == "completed"


def test_payloads_arrive_equal_and_in_their_own_order(app, client):
    app.run("echo", "async_echo")
    payload = {"z": 1e22, "a": [10**30, -0.0, "é\u2028😀\n\\", None], "big": "x" * 8_000_000}
    for name in ("echo", "async_echo"):
        result = client.wait(client.enqueue(name, payload), 30).result
        assert repr(result) == repr(payload)


def test_each_job_of_a_large_batch_gets_its_own_payload(app, client, sql):
    app.run("echo", "async_echo")
    payloads = [{"n": n, "text": f"é😀{n}" * (n % 3 * 2000)} for n in range(400)]
    for name in ("echo", "async_echo"):
        client.enqueue_many(name, payloads)
    app.until(lambda: not sql("select from queued.jobs where finished_at is null"))
    assert [
        result for [result] in sql("select result from queued.jobs order by id")
    ] == payloads * 2


def test_a_class_is_built_from_the_payload(app, client):
    app.run("Greeter")
    job = client.wait(client.enqueue("Greeter", {"name": "Ana"}), 30)
    assert (job.message, job.result) == ("Greeted", "Hello, Ana")


def test_waiting_spends_no_attempt(app, client):
    daemon = app.run("work")
    code = "if not os.path.exists('gate'): result = queued.wait('Warming up', delay='20ms')"
    job_id = client.enqueue("work", {"code": code}, max_attempts=1)
    assert daemon.wait_for("job.waiting", count=4)["message"] == "Warming up"
    app.open_gate()
    job = client.wait(job_id, 30)
    assert (job.state, job.attempts, job.message, job.last_error) == ("completed", 1, None, None)
    assert {attempt.outcome for attempt in job.history[:-1]} == {"waiting"}


def test_backoff_doubles_and_is_kept(app, client):
    daemon = app.run("work", defaults='backoff = "50ms"\nmax_attempts = 4')
    job = client.wait(client.enqueue("work", {"code": "result = queued.fail('No')"}), 30)
    daemon.wait_for("job.failed", attempt=4, max_attempts=4)
    for number, event in enumerate(daemon.events("job.retrying")):
        assert 0.05 * 2**number <= event["delay_s"] <= 0.061 * 2**number
        gap = job.history[number + 1].started_at - job.history[number].finished_at
        assert gap.total_seconds() >= 0.05 * 2**number
    assert len(daemon.events("job.retrying")) == 3


def test_the_context_describes_the_job(app, client):
    app.run("work")
    code = "result = [job.id, job.name, job.attempt, job.max_attempts, job.owner, str(job.run_at)]"
    job = client.wait(client.enqueue("work", {"code": code}, owner="ana", max_attempts=7), 30)
    assert job.result == [job.id, "work", 1, 7, "ana", str(job.run_at)]
    assert job.created_at <= job.started_at <= job.finished_at


def test_a_payload_that_python_cannot_read_fails_alone(app, client, sql):
    app.run("echo")
    [[ids]] = sql(
        "select queued.submit('echo', %s)", ["1", "9" * 5000, "[" * 5000 + "]" * 5000, "2"]
    )
    states = [client.wait(job_id, 30).state for job_id in ids]
    assert states == ["completed", "failed", "failed", "completed"]


def test_a_forked_child_that_reports_progress_goes_on_with_its_work(app, client):
    app.run("work")
    code = (
        "import multiprocessing\n"
        "def part(): job.progress('working', 50); trace('whole', job)\n"
        "child = multiprocessing.get_context('fork').Process(target=part)\n"
        "child.start(); child.join()"
    )
    assert client.wait(client.enqueue("work", {"code": code}), 30).state == "completed"
    assert app.trace("whole")


@pytest.mark.parametrize("name", ["work", "async_work"])
def test_an_exception_whose_attributes_raise_is_a_plain_failure(app, client, name):
    app.run(name)
    code = "class Odd(Exception):\n def __getattr__(self, name): return {}[name]\nraise Odd()"
    job = client.wait(client.enqueue(name, {"code": code}), 30)
    assert (job.state, job.attempts, job.last_error) == ("failed", 1, "Odd")
