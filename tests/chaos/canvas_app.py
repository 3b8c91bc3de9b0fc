"""A Celery application whose workers die by chance, between any two of their writes."""

import os
import random
import signal
from collections import Counter

from celery import Celery, signals
from handlers import trace

import queued
from queued.celery import Backend

_chances = Counter()


def note(event, **fields):
    trace(event, queued.current_job(), **fields)


def may_die(*_, **__):
    job = queued.current_job()
    _chances[job.id] += 1
    dice = random.Random(f"{os.environ['SEED']} {job.id} {job.attempt} {_chances[job.id]}")
    if dice.random() < float(os.environ["RISK"]):
        note("died")
        os.kill(os.getpid(), signal.SIGKILL)


class DyingBackend(Backend):
    @property
    def queue(self):
        """The backend reads this before each statement."""
        may_die()
        return super().queue

    def on_chord_part_return(self, request, state, result, **options):
        if request.id == "fatal" and queued.current_job().attempt == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        super().on_chord_part_return(request, state, result, **options)


app = Celery("canvas_app")
app.conf.broker_transport = "queued.celery:Transport"
app.conf.result_backend = "canvas_app:DyingBackend"
app.conf.result_expires = float(os.environ.get("EXPIRES", 3600))
app.conf.accept_content = os.environ.get("ACCEPT", "json").split()

for moment in (signals.before_task_publish, signals.after_task_publish, signals.task_postrun):
    moment.connect(may_die)


def total(value):
    return sum(map(total, value)) if isinstance(value, list) else value


def add(self, value, amount):
    note("started", task=self.request.id, value=value)
    may_die()
    return total(value) + amount


app.task(add, name="early", bind=True)
app.task(add, name="late", bind=True, acks_late=True)


@app.task(name="crash")
def crash(*_):
    os.kill(os.getpid(), signal.SIGKILL)


@app.task(name="ignore")
def ignore(_):
    pass
