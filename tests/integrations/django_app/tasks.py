"""Copied into the project's app `shop`."""

import os
import time

from django.contrib.auth.models import User
from django.db import connection
from django.dispatch import receiver
from django.tasks import task
from django.tasks.signals import task_finished, task_started

import queued


class Declined(Exception):
    pass


@task
def echo(*args, **kwargs):
    return kwargs or args


@task
def run(code):
    scope = {**globals(), "queued": queued, "result": None}
    exec(code, scope)
    return scope["result"]


@task(takes_context=True)
async def flaky(context):
    if context.attempt == 1:
        return queued.fail("Not yet", delay="1ms")
    result = context.task_result
    return [context.attempt, result.id, result.status, await User.objects.filter(pk=-1).acount()]


@task(queue_name="reports", takes_context=True)
def until_cancelled(context):
    context.job.progress("waiting")
    while True:
        context.job.check_cancelled()
        time.sleep(0.005)


@task(queue_name="reports")
def session():
    with connection.cursor() as cursor:
        cursor.execute("select pg_backend_pid()")
        return [os.getpid(), cursor.fetchone()[0]]


def not_a_task():
    open("trespassed", "w").close()


@receiver([task_started, task_finished])
def note(sender, task_result, **_):
    with open(f"signals-{task_result.id}", "a") as file:
        print(task_result.status, file=file)


@task(takes_context=True)
def cancel_itself(context):
    queued.Client().cancel(context.job.id)
    until_cancelled.call(context)
