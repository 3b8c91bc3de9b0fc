"""Third-party packages, unmodified, in a Django project. `make test-celery-packages` runs this."""

import json
import os
import sys
from contextlib import contextmanager

import pytest
from celery import chord
from celery.exceptions import ChordError, TaskRevokedError, WorkerLostError
from django.apps import apps
from django.core.mail import EmailMessage
from django.db import transaction

from tests.support.app import Daemon


def get(result):
    return result.get(30, interval=0.05)


def settle(project, client):
    def is_idle():
        return all(job.state.final for job in client.jobs(limit=1000))

    project.until(is_idle, "every job to finish")


def rows(model, **filters):
    return apps.get_model(model).objects.filter(**filters)


def stored(result):
    return rows("django_celery_results.TaskResult", task_id=result.id).get()


def mail_text(project):
    return "".join(file.read_text() for file in project.folder.glob("mail/*"))


@pytest.mark.parametrize(("to", "jobs"), [("ann", 1), ("flaky", 2)])
def test_celery_email_sends_a_message_once(project, client, name, to, jobs):
    message = EmailMessage(name, "Hello", to=[f"{to}@example.com"])
    message.attach(f"{name}.bin", b"\0\xff", "application/octet-stream")
    [result] = message.send()
    settle(project, client)
    text = mail_text(project)
    assert (text.count(f"Subject: {name}"), text.count(f"{name}.bin")) == (1, 1)
    found = [(job.name, job.state) for job in client.jobs(group=result.id)]
    assert found == [("djcelery_email_send_multiple", "completed")] * jobs


def test_post_office_sends_its_queue(project, client, name):
    from post_office import mail
    from post_office.models import STATUS

    with transaction.atomic():
        email = mail.send(["ann@example.com"], "shop@example.com", subject=name, message="Hello")
    settle(project, client)
    email.refresh_from_db()
    assert (email.status, mail_text(project).count(f"Subject: {name}")) == (STATUS.sent, 1)


def test_results_are_stored_by_django(tasks, name):
    assert get(done := tasks.echo.delay(name)) == name
    assert (stored(done).status, stored(done).task_name) == ("SUCCESS", "shop.tasks.echo")
    assert stored(done).worker.startswith("queued@")
    with pytest.raises(ValueError, match=name):
        get(failed := tasks.fail.delay(name))
    assert "in fail" in stored(failed).traceback


def test_a_chord_runs_its_body_once(project, client, tasks):
    body = chord([tasks.echo.s(n) for n in range(8)], tasks.echo.s()).delay()
    assert get(body) == list(range(8))
    settle(project, client)
    assert len(client.jobs(group=body.id)) == 1


def test_a_crash_fails_its_result_and_its_chord(tasks):
    with pytest.raises(WorkerLostError):
        get(tasks.crash.delay())
    body = chord([tasks.echo.s(1), tasks.crash.s()], tasks.echo.s()).delay()
    with pytest.raises((ChordError, WorkerLostError)):
        get(body)


def test_a_cancellation_revokes_its_result_and_fails_its_chord(project, client, tasks, name):
    running = tasks.hang.delay()
    project.until(lambda: running.state == "STARTED")
    running.revoke(terminate=True)
    with pytest.raises(TaskRevokedError):
        get(running)
    waiting = tasks.echo.s(2).set(countdown=600, task_id=name)
    body = chord([tasks.echo.s(1), waiting], tasks.echo.s()).delay()
    client.group(name).cancel()
    project.until(lambda: body.state == "FAILURE")
    assert tasks.echo.AsyncResult(name).state == "REVOKED"


def test_the_fixup_gives_each_task_a_new_connection(tasks):
    assert len({get(tasks.server_process.delay()) for _ in range(6)}) == 6


def test_a_task_is_sent_only_if_its_transaction_commits(client, tasks):
    with transaction.atomic():
        kept = tasks.echo.delay("kept")
        assert not client.jobs(group=kept.id)
    with transaction.atomic():
        dropped = tasks.echo.delay("dropped")
        transaction.set_rollback(True)
    assert get(kept) == "kept"
    assert not client.jobs(group=dropped.id)


def test_a_retry_or_replacement_outlasts_the_transaction_that_it_ends(client, tasks, name):
    assert get(tasks.retry_in_transaction.delay(name)) == 1
    assert [len(client.jobs(group=f"{name}-{retries}")) for retries in (0, 1)] == [0, 1]
    assert get(tasks.replace_in_transaction.delay()) == "replaced"


@contextmanager
def beat(project, *arguments, schedule):
    command = [sys.executable, "-m", "celery", "-A", "proj", "beat", *arguments]
    environment = {**os.environ, "BEAT_SCHEDULE": json.dumps(schedule)}
    process = Daemon(command, cwd=project.folder, env=environment)
    try:
        yield
    finally:
        process.stop()
        print(process.story())


def echoes(name, **filters):
    return rows("django_celery_results.TaskResult", result=json.dumps(name), **filters).count()


def test_beat_with_the_default_scheduler(project, name):
    entry = {"task": "shop.tasks.echo", "schedule": 0.5, "args": [name]}
    with beat(project, schedule={name: entry}):
        project.until(lambda: echoes(name) >= 2)


def test_beat_with_the_database_scheduler(project, name):
    interval = rows("django_celery_beat.IntervalSchedule").create(every=1, period="seconds")
    task = rows("django_celery_beat.PeriodicTask").create(
        name=name, task="shop.tasks.echo", args=json.dumps([name]), interval=interval
    )
    with beat(project, "--scheduler", "django", schedule={}):
        project.until(lambda: echoes(name, periodic_task_name=name) >= 2)
    task.refresh_from_db()
    task.delete()
    assert task.total_run_count >= 2


@pytest.mark.parametrize("task", ["fail", "fail_after_retries"])
def test_sentry_gets_one_event_for_a_failure(project, client, tasks, name, task):
    result = getattr(tasks, task).delay(name)
    settle(project, client)
    lines = (project.folder / "sentry.jsonl").read_text().splitlines()
    [event] = [json.loads(line) for line in lines if result.id in line or name in line]
    assert event["exception"]["values"][-1]["value"] == name
    assert event["tags"]["celery_task_id"] == result.id
    assert event["tags"]["queued.handler"] == f"shop.tasks.{task}"
