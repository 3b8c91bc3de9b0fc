"""Tasks in a module that nothing imports."""

from celery import shared_task
from django.tasks import task

import queued


@task
def of_django():
    return "django"


@queued.task
def of_queued() -> str:
    return "queued"


@shared_task
def of_celery():
    return "celery"
