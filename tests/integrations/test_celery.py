"""A Celery application on a real daemon. `make test-celery` runs Celery's own tests as well."""

import math
import shutil
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from uuid import uuid4

import pytest
from celery import Celery, chord, group
from celery.exceptions import (
    ChordError,
    Reject,
    TaskRevokedError,
    TimeLimitExceeded,
    WorkerLostError,
)
from kombu.exceptions import ContentDisallowed, OperationalError

import queued
from tests.support.app import App

SHOP = Path(__file__).with_name("celery_app") / "shop.py"


def producer(dsn, **settings):
    celery = Celery("shop", set_as_current=True)
    celery.conf.broker_transport = "queued.celery:Transport"
    celery.conf.result_backend = "queued.celery:Backend"
    celery.conf.broker_transport_options = {"dsn": dsn}
    celery.conf.update(settings)
    return celery


class Shop:
    def __init__(self, app, client):
        self.app, self.client, self.celery = app, client, producer(app.dsn)

    def task(self, name, /, *args, **kwargs):
        return self.celery.signature(f"shop.{name}", args, kwargs)

    def job(self, result):
        return self.client.wait(self.client.jobs(group=result.id)[0].id, 30)

    def notes(self, name):
        file = self.app.folder / f"note-{name}"
        self.app.until(lambda: file.exists() and file.read_text(), f"the note {name}")
        return file.read_text().splitlines()

    def settle(self):
        def is_idle():
            return all(job.state.final for job in self.client.jobs(limit=1000))

        self.app.until(is_idle, "every job to finish")


@pytest.fixture(scope="module")
def running_shop(lasting_database, tmp_path_factory):
    with lasting_database("template0") as dsn, App(tmp_path_factory.mktemp("shop"), dsn) as app:
        shutil.copy(SHOP, app.folder)
        app.write("own.py", "import queued\n@queued.task\ndef double(n: int) -> int: return 2 * n")
        settings = 'tasks = ["own"]\ncelery = "shop:app"\nstate_dir = "state"'
        app.write("queued.toml", f'[daemon]\n{settings}\n[defaults]\nbackoff = "10ms"\n')
        app.start(env={"QUEUED_DSN": dsn})
        with queued.Client(dsn) as client:
            yield Shop(app, client)


@pytest.fixture
def shop(running_shop):
    running_shop.celery.set_current()
    return running_shop


@pytest.fixture
def name():
    return uuid4().hex


def test_a_task_is_a_job_of_its_own_name_with_a_readable_payload(shop):
    result = shop.task("add", 1, b=2).apply_async(tenant="acme", priority=3)
    assert result.get(30) == 3
    job = shop.job(result)
    assert (job.name, job.state, job.tenant, job.priority) == ("shop.add", "completed", "acme", -3)
    assert (job.payload["args"], job.payload["kwargs"]) == ([1], {"b": 2})
    assert shop.client.wait(shop.client.enqueue("own.double", {"n": 2}), 30).result == 4


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}])
def test_values_arrive_as_on_celery(shop, options):
    for value in ([datetime(2030, 1, 2, tzinfo=UTC), Decimal("1.50"), uuid4()], "a\0", math.inf):
        assert shop.task("echo", value).apply_async(**options).get(30) == value


def test_any_producer_can_enqueue_a_task(shop):
    job_id = shop.client.enqueue("shop.add", {"args": [1], "kwargs": {"b": 5}})
    assert shop.celery.AsyncResult(str(job_id)).get(30) == 6
    job = shop.client.wait(shop.client.enqueue("shop.add", {"a": 1}), 30)
    assert (job.state, "kwargs" in job.last_error) == ("failed", True)


def test_a_pickle_is_refused_unless_the_application_accepts_it(shop):
    class Trespass:
        def __reduce__(self):
            return open, ("trespassed", "w")

    result = shop.task("echo", Trespass()).apply_async(serializer="pickle")
    with pytest.raises(ContentDisallowed):
        result.get(30)
    assert shop.job(result).state == "failed"
    assert not (shop.app.folder / "trespassed").exists()


def test_a_failure_has_its_traceback_and_can_be_retried(shop, name):
    task = shop.task("fail_until", name, 2).on_error(shop.task("errback", name=f"e{name}"))
    with pytest.raises(KeyError):
        (result := task.delay()).get(30)
    job = shop.job(result)
    assert job.last_error == f"KeyError: '{name}'"
    assert "in fail_until" in job.history[0].diagnostics
    assert shop.client.wait(shop.client.retry(job.id), 30).state == "completed"
    assert shop.celery.AsyncResult(result.id).get(30) == 2
    shop.settle()
    assert shop.notes(f"failed-{result.id}") == shop.notes(f"e{name}") == ["KeyError"]


def test_retries_run_out(shop):
    with pytest.raises(KeyError, match="2"):
        shop.task("retry").delay().get(30)


def test_an_interrupted_task_runs_again_only_with_acks_late(shop, name):
    assert shop.task("crash_once", f"late{name}").delay().get(30) == f"late{name}"
    last = (shop.task("crash", name) | shop.task("echo")).delay()
    with pytest.raises(WorkerLostError):
        last.get(30)
    shop.settle()
    assert (last.state, len(shop.notes(name))) == ("FAILURE", 1)


def test_a_rejected_task_runs_again_or_fails(shop, name):
    assert shop.task("requeue").delay().get(30) == "redelivered"
    dropped = shop.task("reject").on_error(shop.task("errback", name=name)).delay()
    shop.settle()
    assert isinstance(dropped.get(30, propagate=False), Reject)
    assert shop.notes(name) == ["Reject"]


def test_what_follows_runs_once_if_a_worker_dies_after_sending_it(shop, name):
    assert (shop.task("safe", 1) | shop.task("follow", name)).delay().get(30) == 1
    header = [shop.task("safe", 1), shop.task("safe", 2)]
    assert chord(header, shop.task("follow", f"body{name}")).delay().get(30) == [1, 2]
    shop.settle()
    assert len(shop.notes(name)) == len(shop.notes(f"body{name}")) == 1


def test_a_callback_runs_once_if_a_worker_dies_after_sending_it(shop, name):
    callbacks = [shop.task("follow", name), shop.task("follow", f"second{name}")]
    assert shop.task("safe", 1).apply_async(link=callbacks).get(30) == 1
    shop.settle()
    assert len(shop.notes(name)) == len(shop.notes(f"second{name}")) == 1


def test_a_task_from_another_producer_is_revoked_by_its_jobs_id(shop):
    result = shop.celery.AsyncResult(str(shop.client.enqueue("shop.hang", {})))
    shop.app.until(lambda: result.state == "HANGING")
    result.revoke(terminate=True)
    with pytest.raises(TaskRevokedError):
        result.get(30)
    other = shop.client.enqueue("own.double", {"n": 2}, delay="1h")
    shop.celery.control.revoke(str(other), terminate=True)
    assert shop.client.get(other).state == "pending"
    shop.client.cancel(other)


def test_a_chord_fails_if_a_part_is_lost(shop, name):
    result = chord([shop.task("add", 1, 1), shop.task("crash", name)], shop.task("echo")).delay()
    with pytest.raises((ChordError, WorkerLostError)):
        result.get(30)
    shop.settle()
    assert result.state == "FAILURE"


def test_a_group_keeps_its_order(shop):
    parts = group(shop.task("add", n, n) for n in range(30))
    assert (parts | shop.task("echo")).delay().get(30) == list(range(0, 60, 2))


def test_time_limits(shop):
    assert shop.task("hang").apply_async(soft_time_limit=0.1).get(30) == "cleaned up"
    for result in (shop.task("hang_in_c").delay(), shop.task("hang").apply_async(time_limit=0.1)):
        with pytest.raises(TimeLimitExceeded):
            result.get(30)
        assert shop.job(result).attempts == 1


def test_a_revoked_expired_or_cancelled_task_is_final(shop):
    running = shop.task("hang").delay()
    shop.app.until(lambda: running.state == "HANGING")
    running.revoke(terminate=True)
    revoked = shop.task("add", 1, 1).apply_async(countdown=600)
    revoked.revoke()
    cancelled = shop.task("add", 1, 1).apply_async(countdown=600)
    shop.client.group(cancelled.id).cancel()
    expired = shop.task("add", 1, 1).apply_async(countdown=0.2, expires=0.1)
    signals = {
        running: "True False",
        revoked: "False False",
        cancelled: "False False",
        expired: "False True",
    }
    for result, signal in signals.items():
        with pytest.raises(TaskRevokedError):
            result.get(30)
        assert shop.notes(f"revoked-{result.id}") == [signal]


def test_a_link_that_is_revoked_before_it_is_sent_ends_its_chord(shop, name):
    shop.celery.control.revoke(name)
    links = shop.task("add", 1, 1) | shop.task("echo").set(task_id=name) | shop.task("echo")
    body = chord([links, shop.task("add", 2, 2)], shop.task("echo")).delay()
    shop.app.until(lambda: body.state == "FAILURE")
    assert shop.celery.AsyncResult(name).state == "REVOKED"


def test_a_call_may_choose_another_queue_than_its_route(shop):
    assert shop.job(shop.task("mail").delay()).queue is None
    moved = shop.job(shop.task("add", 1, 2).apply_async(queue="mail"))
    assert (moved.queue, moved.state) == ("mail", "completed")
    lost = shop.task("add", 1, 2).apply_async(queue="nowhere")
    assert (
        "Nobody serves shop.add in the queue nowhere"
        in shop.app.cli("status", env={"QUEUED_DSN": shop.app.dsn}).stdout
    )
    lost.revoke()


def test_a_chord_ends_if_a_link_fails_before_a_revoked_one(shop, name):
    shop.celery.control.revoke(name)
    links = shop.task("add", 1, "a") | shop.task("echo").set(task_id=name)
    body = chord([links, shop.task("add", 2, 2)], shop.task("echo")).delay()
    shop.app.until(lambda: body.state == "FAILURE")


def test_a_task_that_is_revoked_before_it_is_sent_does_not_run(shop, name):
    task = shop.task("follow", 1, name)
    task.freeze().revoke()
    assert shop.job(task.delay()).state == "cancelled"
    assert not (shop.app.folder / f"note-{name}").exists()


def test_the_revoked_tasks_of_a_prefetched_batch_do_not_run(shop, name):
    assert group(shop.task("safe", n) for n in range(20)).delay().get(30) == list(range(20))
    tasks = [shop.task("safe", n) for n in range(60)]
    for task in tasks[::3]:
        task.freeze().revoke()
    for task in tasks[1::3]:
        task.stamp(order=name)
    shop.celery.control.revoke_by_stamped_headers({"order": [name]})
    env = {"QUEUED_DSN": shop.app.dsn}
    shop.app.cli("pause", "--handler", "shop.safe", env=env).check_returncode()
    results = [task.delay() for task in tasks]
    shop.app.cli("resume", "--handler", "shop.safe", env=env).check_returncode()
    states = [shop.job(result).state for result in results]
    assert states == ["cancelled", "cancelled", "completed"] * 20


def test_tasks_are_revoked_by_their_stamps(shop, name):
    def send(order, *call):
        task = shop.task(*call)
        task.stamp(order=order)
        return task.delay()

    running, other = send(name, "hang"), send("other", "hang")
    shop.app.until(lambda: running.state == other.state == "HANGING")
    assert shop.notes(f"received-{running.id}") == [name]
    shop.celery.control.revoke_by_stamped_headers({"order": [name]}, terminate=True)
    for result in (running, send(name, "add", 1, 1)):
        with pytest.raises(TaskRevokedError):
            result.get(30)
    assert send("other", "add", 1, 1).get(30) == 2
    assert shop.client.jobs(group=other.id)[0].state == "running"
    other.revoke(terminate=True)


def test_a_chord_can_have_one_frozen_signature_twice(shop):
    part = shop.task("add", 1, 1)
    part.freeze()
    assert chord([part, part.clone()], shop.task("echo")).delay().get(30) == [2, 2]


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_message_of_protocol_1_runs(shop, compression):
    old = producer(shop.app.dsn, task_protocol=1)
    result = old.send_task("shop.add", [1], {"b": 2}, compression=compression)
    assert result.get(30) == 3
    assert shop.job(result).payload["kwargs"] == {"b": 2}


def test_the_workers_signals_are_sent(shop):
    assert len(shop.notes(f"process-{shop.task('mail').delay().get(30)}")) == 1
    assert len(shop.notes("ready")) == 1


def test_results_expire_and_daemons_delete_them(app, sql):
    producer(app.dsn).backend.store_result("kept", 1, "SUCCESS")
    backend = producer(app.dsn, result_expires=0.05).backend
    backend.store_result("brief", 1, "SUCCESS")
    app.until(lambda: backend.get_task_meta("brief", cache=False)["status"] == "PENDING")
    app.run("echo")
    app.until(lambda: sql("select key from queued.stored_value") == [("celery-task-meta-kept",)])


def test_what_is_not_supported_says_so(shop):
    for attempt in (shop.celery.control.ping, shop.celery.control.purge):
        with pytest.raises(NotImplementedError, match="queued does not support"):
            attempt()
    with pytest.raises(OperationalError, match="Cannot connect"):
        producer(f"{shop.app.dsn} dbname=away").send_task("shop.add")
    checked = shop.app.cli("check")
    assert (checked.returncode, "2 queues" in checked.stdout) == (0, True)
    assert "worker_max_tasks_per_child has no effect" in checked.stderr
    shop.app.write("other.py", "import celery\napp = celery.Celery(broker='memory://')")
    assert "another broker" in shop.app.cli("check", "--celery", "other").stderr
