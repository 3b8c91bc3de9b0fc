import os
import signal

from celery import shared_task
from django.db import connection, transaction


@shared_task
def echo(value):
    return value


@shared_task
def fail(text):
    raise ValueError(text)


@shared_task
def crash():
    os.kill(os.getpid(), signal.SIGKILL)


@shared_task(acks_late=True)
def hang():
    while True:
        signal.pause()


@shared_task
def server_process():
    with connection.cursor() as cursor:
        cursor.execute("select pg_backend_pid()")
        return cursor.fetchone()[0]


@shared_task(bind=True)
def retry_in_transaction(self, prefix):
    """Sends a task in each of two transactions. Its retry rolls the first one back."""
    with transaction.atomic():
        echo.apply_async(["sent"], task_id=f"{prefix}-{self.request.retries}")
        if not self.request.retries:
            raise self.retry(countdown=0)
    return self.request.retries


@shared_task(bind=True)
def replace_in_transaction(self):
    with transaction.atomic():
        return self.replace(echo.s("replaced"))


@shared_task(autoretry_for=[ValueError], max_retries=2, default_retry_delay=0)
def fail_after_retries(text):
    raise ValueError(text)
