"""`queued.testing` and its pytest plugin."""

import asyncio
import subprocess
import sys
from datetime import timedelta
from functools import partial

import psycopg
import pytest

import queued
from queued.testing import PrivateQueue, run_handler, run_handler_async
from tests.support import everyday, handlers

BEHAVIOURS = [
    "result = [1, (2, 3)]",
    "result = queued.success('Sent', data={'a': 1})",
    "result = queued.fail('No', delay='1h')",
    "result = queued.fail('No', retry=False)",
    "result = queued.wait('Later', delay='1h')",
    "result = {'success': False, 'message': 'No', 'delay': 60}",
    "result = {1, 2}",
    "raise KeyError('inner')",
    "raise SystemExit(3)",
    "raise queued.JobCancelled",
    "result = queued.wait(delay=30)",
    "job.enqueue('next', priority='high')",
]


def test_a_run_ends_as_the_same_job_does_under_a_daemon(app, client, monkeypatch):
    app.run("work")
    monkeypatch.chdir(app.folder)
    payloads = [{"code": code} for code in BEHAVIOURS]
    ids = client.enqueue_many("work", payloads)
    app.until(lambda: all(job.history and job.state != "running" for job in client.jobs()))
    for job, payload in zip(map(client.get, ids), payloads, strict=True):
        run = run_handler(handlers.work, payload)
        assert (run.state, run.message, run.result) == (job.state, job.message, job.result), payload
        assert run.error == job.last_error


def test_every_kind_of_handler_runs():
    assert run_handler(handlers.async_echo, [1]).result == [1]
    assert run_handler("tests.support.handlers:Greeter", {"name": "Ana"}).result == "Hello, Ana"
    assert run_handler(partial(handlers.Greeter, name="Bo")).result == "Hello, Bo"
    assert run_handler(lambda: queued.wait(delay="1m")).delay == timedelta(minutes=1)


def test_a_decorator_may_change_what_a_handler_takes():
    assert run_handler(everyday.injected, 5).result == ["session", 5, 1]
    assert run_handler(everyday.narrowed).result == "no job"


def test_async_handlers_share_one_loop_as_in_a_worker():
    async def handler():
        loops.append(asyncio.get_running_loop())

    loops = []
    run_handler(handler)
    run_handler(lambda: handler())
    assert loops[0] is loops[1]


def test_a_mistaken_delay_gives_way_to_the_default(caplog):
    assert run_handler(lambda: queued.wait(delay=30)).delay == timedelta(minutes=5)
    assert 'a string with its unit, as "5m"' in caplog.text
    run = run_handler(lambda: {"success": False, "delay": "soon"})
    assert (run.state, run.delay) == ("pending", None)


def test_an_unstorable_result_is_named_with_its_module():
    lookalike = type("bool", (), {"__module__": "numpy"})
    assert "is a numpy.bool, which JSON cannot carry" in run_handler(lambda: lookalike()).error


def test_an_async_test_lends_its_loop():
    async def main():
        loop = asyncio.get_running_loop()

        async def handler(payload, job):
            job.check_cancelled()
            return asyncio.get_running_loop() is loop

        return await run_handler_async(handler), await run_handler_async(handler, cancel_at=0)

    done, cancelled = asyncio.run(main())
    assert (done.result, cancelled.state) == (True, "cancelled")


def test_the_circumstances_reach_the_handler():
    def handler(job):
        return [job.name, job.attempt, job.max_attempts, job.owner, job.results[7]]

    run = run_handler(handler, name="n", attempt=2, max_attempts=4, owner="ana", results={7: "r"})
    assert run.result == ["n", 2, 4, "ana", "r"]


def test_retries_follow_the_rules():
    def handler(payload):
        raise ConnectionResetError

    def state(**given):
        return run_handler(handler, retry_on=["ConnectionError"], **given).state

    assert [state(), state(attempt=3), state(cancel_at=0)] == ["pending", "failed", "cancelled"]
    assert "raise ConnectionResetError" in run_handler(handler).diagnostics


def test_the_tests_own_mistakes_are_raised():
    with pytest.raises(queued.InvalidValue, match="set"):
        run_handler(handlers.echo, {1})
    with pytest.raises(queued.ConfigError, match="a handler takes"):
        run_handler(lambda one, two: None)
    with pytest.raises(TypeError, match="atempt is not an option"):
        run_handler(handlers.echo, atempt=2)


def test_the_plugin_and_run_handler_stay_light():
    program = (
        "import sys, queued.testing.plugin\n"
        "assert 'queued.worker' not in sys.modules\n"
        "queued.testing.run_handler(len)\n"
        "assert not {'psycopg', 'pydantic'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.fixture(scope="module")
def server():
    with PrivateQueue() as queue:
        yield queue


@pytest.fixture
def queue(server, app):
    server.reset()
    server.config = app.config
    return server


def test_assertions_fail_with_what_is_there(queue):
    job_id = queue.client.enqueue("mail", {"to": "ana"}, owner="ana")
    queue.client.enqueue("mail", None)
    assert queue.assert_enqueued("mail", {"to": "ana"}, owner="ana").id == job_id
    assert queue.assert_enqueued("mail", None).id != job_id
    queue.assert_not_enqueued("mail", owner="bo")
    with pytest.raises(AssertionError, match=r"(?s)'bo'.*found 0 among 2.*\{'to': 'ana'\}"):
        queue.assert_enqueued("mail", {"to": "bo"})
    with pytest.raises(AssertionError, match="found 2"):
        queue.assert_enqueued("mail")
    with pytest.raises(AssertionError, match="Expected no job"):
        queue.assert_not_enqueued("mail", owner="ana")
    with pytest.raises(TypeError, match="no field onwer"):
        queue.assert_not_enqueued("other", onwer="ana")


def test_drain_runs_retries_and_what_follows_and_nothing_else(queue, app, client):
    schedule = '[schedules.tick]\nhandler = "echo"\nevery = "1s"'
    app.configure("work", "echo", defaults='backoff = "1h"', toml=schedule)
    configured = client.enqueue("echo")
    code = "result = queued.fail('No') if job.attempt < 3 else job.enqueue('echo', 'child')"
    parent = queue.client.enqueue("work", {"code": code})
    queue.client.enqueue("echo", "after", after=[parent])
    queue.client.enqueue("echo", "later", delay="1h")
    assert [(job.state, job.attempts) for job in queue.drain()] == [
        ("completed", 3),
        ("completed", 1),
        ("pending", 0),
        ("completed", 1),
    ]
    assert client.get(configured).state == "pending"
    assert not (app.folder / "state").exists()


def test_drain_names_a_handler_that_does_not_load(queue, app):
    app.configure("absent")
    with pytest.raises(queued.QueuedError, match="has no attribute 'absent'"):
        queue.drain()


def test_drain_gives_up_on_a_job_that_never_ends(queue, app):
    app.configure("work")
    queue.client.enqueue("work", {"gate": "never"})
    with pytest.raises(queued.QueuedError, match="not drained within 0.5 s"):
        queue.drain(timeout_s=0.5)


def test_a_transaction_left_open_does_not_hold_up_the_next_test(queue):
    connection = psycopg.connect(queue.dsn)
    queue.client.enqueue("mail", connection=connection)
    queue.reset()
    connection.close()
    assert queue.jobs() == []


def test_a_client_made_on_import_can_be_led_to_the_private_queue(app, client):
    app.configure("echo")
    app.write("pytest.ini", "[pytest]\nqueued_private = true")
    app.write("conftest.py", "import shop")
    app.write("shop.py", "import queued\nclient = queued.Client()")
    app.write(
        "test_shop.py",
        """
        import pytest, shop

        @pytest.mark.parametrize("number", [1, 2])
        def test_each_begins_empty(private_queue, number):
            shop.client.enqueue("echo", number)
            assert private_queue.assert_enqueued("echo").payload == number
        """,
    )
    subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=app.folder, check=True)
    assert client.jobs() == []
