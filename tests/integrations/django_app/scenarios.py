"""Django's side of test_django.py. Each function runs in `manage.py shell`, beside a daemon."""

import time
from datetime import datetime, timedelta
from pathlib import Path
from unittest import TestCase

from asgiref.sync import async_to_sync
from django.contrib.auth.models import User
from django.core.exceptions import ImproperlyConfigured
from django.db import connection, transaction
from django.tasks import default_task_backend
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from django.test import override_settings
from django.utils import timezone
from shop import tasks

import queued
from queued.django import testing

client = queued.Client()
raises = TestCase().assertRaisesRegex
BACKEND = "queued.django.backend.QueuedBackend"


def finished(result):
    client.wait(int(result.id), 30)
    result.refresh()
    return result


def a_task_shares_the_fate_of_its_transaction():
    with transaction.atomic():
        undone = tasks.echo.enqueue()
        assert tasks.echo.get_result(undone.id).status == "READY"
        transaction.set_rollback(True)
    with raises(TaskResultDoesNotExist, undone.id):
        undone.refresh()
    with transaction.atomic():
        user = User.objects.create(username="bo")
        with raises(queued.InvalidValue, "nan"):
            tasks.echo.enqueue(float("nan"))
        result = tasks.run.enqueue(f"result = User.objects.get(pk={user.pk}).username")
        with raises(queued.JobNotFound, result.id):
            client.get(int(result.id))
    assert finished(result).return_value == "bo"


def each_kind_of_task_is_found_and_has_its_own_name():
    from shop import elsewhere

    assert finished(elsewhere.of_django.enqueue()).return_value == "django"
    assert elsewhere.of_queued.enqueue().result(30) == "queued"
    assert elsewhere.of_celery.delay().get(30) == "celery"
    names = [job.name for job in client.jobs(limit=3)]
    assert names == [f"shop.elsewhere.of_{kind}" for kind in ("celery", "queued", "django")]


def a_task_of_a_library_that_an_app_imports_needs_no_option():
    from library import index

    assert finished(index.enqueue()).return_value == "indexed"


def other_producers_can_enqueue_a_task_by_its_name():
    job = client.wait(client.enqueue("shop.tasks.echo", {"args": [1]}), 30)
    assert tasks.echo.get_result(str(job.id)).return_value == [1]
    assert "InvalidTask" in client.wait(client.enqueue("shop.tasks.echo", [1]), 30).last_error


def the_real_queue_is_never_reset():
    with raises(queued.ConfigError, "real database"):
        testing.reset()


def results_have_values_times_and_signals():
    announced = []
    task_enqueued.connect(lambda task_result, **_: announced.append(task_result.id), weak=False)
    result = finished(tasks.echo.enqueue((1, 2), "ñ"))
    assert (result.status, result.return_value) == ("SUCCESSFUL", [[1, 2], "ñ"])
    assert result.enqueued_at <= result.started_at <= result.finished_at
    assert (result.attempts, result.errors, announced) == (1, [], [result.id])
    assert Path(f"signals-{result.id}").read_text().split() == ["RUNNING", "SUCCESSFUL"]
    assert finished(tasks.echo.enqueue(success=False)).return_value == {"success": False}
    assert finished(tasks.run.enqueue("result = {2026: 5}")).return_value == {"2026": 5}
    assert finished(tasks.echo.enqueue({2026: 5})).return_value == [{"2026": 5}]
    for other in ("x", "0", "9" * 30, str(client.enqueue("no-task"))):
        with raises(TaskResultDoesNotExist, other):
            default_task_backend.get_result(other)


def failures_name_their_exceptions():
    for code, kind in {
        "raise Declined('No\\nValueError: either') from KeyError()": tasks.Declined,
        "raise KeyError": KeyError,
        "raise ExceptionGroup('both', [KeyError(), Declined()])": ExceptionGroup,
        "result = object()": TypeError,
        "result = float('nan')": queued.QueuedError,
        "result = queued.fail('No', retry=False)": queued.QueuedError,
    }.items():
        result = finished(tasks.run.enqueue(code))
        [error] = result.errors
        assert (result.status, error.exception_class) == ("FAILED", kind), error
        assert Path(f"signals-{result.id}").read_text().split() == ["RUNNING", "FAILED"]


def an_async_task_gets_its_context_on_each_attempt():
    result = finished(async_to_sync(tasks.flaky.aenqueue)())
    assert result.return_value == [2, result.id, "RUNNING", 0]
    assert (result.attempts, len(result.errors)) == (2, 1)
    assert async_to_sync(tasks.flaky.aget_result)(result.id).status == "SUCCESSFUL"


def priorities_deferral_and_cancellation_hold():
    echo = tasks.echo.using(queue_name="reports")
    later = timezone.now() + timedelta(hours=1)
    deferred = echo.using(run_after=later, priority=100).enqueue()
    with transaction.atomic():
        low, high = echo.using(priority=-1).enqueue(), echo.using(priority=1).enqueue()
        first = tasks.until_cancelled.using(priority=2).enqueue()
    while client.get(int(first.id)).phase != "waiting":
        time.sleep(0.005)
    assert tasks.until_cancelled.get_result(first.id).status == "RUNNING"
    assert not any(Path(f"signals-{passed.id}").exists() for passed in (low, high, deferred))
    client.cancel(int(first.id))
    assert finished(first).errors[-1].exception_class is queued.JobCancelled
    assert finished(high).status == finished(low).status == "SUCCESSFUL"
    job = client.get(int(deferred.id))
    assert (job.name, job.queue) == ("shop.tasks.echo", "reports")
    found = echo.get_result(deferred.id)
    assert (found.status, found.task) == ("READY", echo.using(run_after=later, priority=100))


def only_tasks_can_be_named():
    Path("stray.py").write_text("open('trespassed', 'w')")
    Path("shop/__main__.py").write_text("open('trespassed', 'w')")
    paths = ["os.getpid", "stray.x", "shop.__main__.x", "shop.tasks.not_a_task", "shop.tasks.gone"]
    payloads = [{"task": path, "args": [], "kwargs": {}} for path in paths]
    payloads += [[], {"task": 1}, {"task": "shop.tasks.echo", "backend": ["default"]}]
    for job_id in client.enqueue_many("django", payloads):
        job = client.wait(job_id, 30)
        assert (job.state, job.attempts, job.last_error[:11]) == ("failed", 1, "InvalidTask"), job
    assert not Path("trespassed").exists()


def settings_are_honoured():
    def backend(**options):
        return override_settings(TASKS={"default": {"BACKEND": BACKEND, "OPTIONS": options}})

    Path("outside.py").write_text("from django.tasks import task\n@task\ndef far(): pass")
    with raises(InvalidTask, "packages"):
        default_task_backend.find_task("outside.far")
    with backend(packages=["outside"]):
        far = default_task_backend.find_task("outside.far")
    with transaction.atomic():
        assert far.get_result(far.enqueue().id).status == "READY"
        transaction.set_rollback(True)
    with backend(schema="absent"), raises(queued.SchemaError, "absent"):
        tasks.echo.enqueue()
    with backend(database="sqlite"), raises(queued.InvalidValue, "leads to sqlite"):
        tasks.echo.enqueue()
    with backend(shema="x"), raises(ImproperlyConfigured, "shema"):
        tasks.echo.enqueue()
    with override_settings(USE_TZ=False, TIME_ZONE="Asia/Tokyo"):
        connection.close()
        result = tasks.echo.using(run_after=datetime(2090, 1, 1, 9)).enqueue()
        assert tasks.echo.get_result(result.id).task.run_after == datetime(2090, 1, 1, 9)
        assert client.get(int(result.id)).run_at.hour == 0


def a_connection_that_died_between_tasks_fails_none():
    sessions = {}
    while True:  # until a worker that has lost its session gets another task
        result = finished(tasks.session.enqueue())
        assert (result.status, result.attempts) == ("SUCCESSFUL", 1), result.errors
        worker, session = result.return_value
        if worker in sessions:
            break
        sessions[worker] = session
        with connection.cursor() as cursor:
            cursor.execute("select pg_terminate_backend(%s, 30000)", [session])
            assert cursor.fetchone() == (True,)


def a_database_that_is_away_has_stored_nothing():
    connection.settings_dict["NAME"] = "away"
    with raises(queued.DatabaseUnavailable, "Cannot connect"):
        tasks.echo.enqueue()


def a_granted_role_reads_results_without_tracebacks():
    role = connection.settings_dict["NAME"]
    with connection.cursor() as cursor:
        cursor.execute(f"create role {role}; select queued.grant_to('{role}')")
        cursor.execute(f"set role {role}")
    result = finished(tasks.run.enqueue("raise KeyError"))
    assert (result.status, result.attempts) == ("FAILED", 1)
    assert result.errors[0].traceback == "The job failed."
