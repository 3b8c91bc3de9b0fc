"""A Celery application with the two settings that move it to queued."""

import ctypes
import os
import time
from pathlib import Path

from celery import Celery, Task, signals
from celery.exceptions import Reject, SoftTimeLimitExceeded

app = Celery("shop")
app.conf.broker_transport = "queued.celery:Transport"
app.conf.result_backend = "queued.celery:Backend"
app.conf.task_routes = {"shop.mail": {"queue": "mail"}}
app.conf.worker_max_tasks_per_child = 100


def note(name, text=""):
    """Appends a line to a file, and returns how many it has."""
    with open(f"note-{name}", "a") as file:
        print(text, file=file)
    return len(Path(f"note-{name}").read_text().splitlines())


@signals.worker_ready.connect
def on_ready(**_):
    note("ready")


@signals.worker_process_init.connect
def on_process_init(**_):
    note(f"process-{os.getpid()}")


@signals.task_revoked.connect
def on_revoked(request, terminated, expired, **_):
    note(f"revoked-{request.id}", f"{terminated} {expired}")


@signals.task_received.connect
def on_received(request, **_):
    if request.stamps and "order" in request.stamps:
        note(f"received-{request.id}", request.stamps["order"])


@signals.after_task_publish.connect
def die_after_sending(headers, **_):
    if headers["task"] == "shop.follow" and note(f"sent-{headers['id']}") == 1:
        os._exit(1)


class Noting(Task):
    def on_failure(self, error, task_id, *_):
        note(f"failed-{task_id}", type(error).__name__)


@app.task
def add(a, b):
    return a + b


@app.task
def echo(value):
    return value


@app.task
def mail():
    return os.getpid()


@app.task
def follow(value, name):
    note(name)
    return value


@app.task(acks_late=True)
def safe(value):
    return value


@app.task(base=Noting)
def fail_until(name, run):
    if note(name) < run:
        raise KeyError(name)
    return run


@app.task(bind=True, max_retries=2)
def retry(self):
    raise self.retry(exc=KeyError(self.request.retries), countdown=0.01)


@app.task
def crash(name):
    note(name)
    os._exit(1)


@app.task(acks_late=True)
def crash_once(name):
    if note(name) == 1:
        os._exit(1)
    return name


@app.task(acks_late=True)
def reject():
    raise Reject("Not this one", requeue=False)


@app.task(bind=True, acks_late=True)
def requeue(self):
    if not self.request.delivery_info["redelivered"]:
        raise Reject(requeue=True)
    return "redelivered"


@app.task(bind=True)
def hang(self):
    self.update_state(state="HANGING", meta={"done": 1})
    try:
        time.sleep(600)
    except SoftTimeLimitExceeded:
        return "cleaned up"


@app.task(base=Noting, acks_late=True, time_limit=0.2)
def hang_in_c():
    ctypes.PyDLL(None).sleep(600)


@app.task
def errback(request, error, traceback, name):
    note(name, type(error).__name__)
