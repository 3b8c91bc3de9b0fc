"""Celery's chains and chords, while their workers and daemons are killed."""

import os
import random
import shutil
from collections import Counter
from functools import partial
from pathlib import Path

import pytest
from celery import Celery, chord, group

from tests.web.server import Server

SEED = int(os.environ.get("CHAOS_SEED", 1))


@pytest.fixture
def celery(app):
    shutil.copy(Path(__file__).with_name("canvas_app.py"), app.folder)
    app.configure(
        daemon='celery = "canvas_app:app"\nstale_after = "5s"',
        defaults='backoff = "1ms"\nmax_attempts = 50\nrecover = "fail"\npreload = true',
    )
    with Celery(broker_transport="queued.celery:Transport") as celery:
        celery.conf.result_backend = "queued.celery:Backend"
        celery.conf.broker_transport_options = {"dsn": app.dsn}
        yield celery


def start(app, risk=0, **settings):
    return app.start(env={"QUEUED_DSN": app.dsn, "SEED": str(SEED), "RISK": str(risk), **settings})


def settle(app, sql):
    """A failure's report is enqueued with the failure, so nothing follows an empty queue."""
    unfinished = "select from queued.jobs where state in ('pending', 'running')"
    app.until(lambda: not sql(unfinished), "every job to finish", timeout=60)


def canvases(add):
    """Each shape, with its result. `add(value, amount)` sums its arguments."""
    return [
        (add(0, 1) | add(2) | add(4), 7),
        (chord([add(0, 1), add(0, 2), add(0, 4)], add(8)), 15),
        (add(0, 1) | group(add(2), add(4)) | add(8) | add(16), 32),
        (chord([add(0, 1) | add(2), add(0, 4) | add(8)], add(16)), 31),
        (chord([chord([add(0, 1), add(0, 2)], add(4)), add(0, 8)], add(16)), 31),
        (group(add(0, 1), add(0, 2)) | add(4) | group(add(8), add(16)) | add(32), 70),
    ]


@pytest.mark.parametrize("kinds", [["late"], ["early"], ["late", "early"]], ids="+".join)
def test_every_canvas_ends_and_no_task_is_sent_twice(app, celery, sql, kinds):
    dice = random.Random(SEED)

    def add(*args):
        return celery.signature(dice.choice(kinds), args)

    sent = [(canvas.delay(), value) for _ in range(4) for canvas, value in canvases(add)]
    for _ in range(2):
        goal = len(app.trace("started")) + dice.randint(10, 25)
        daemon = start(app, risk=0.04)
        app.wait_for_trace("started", goal)
        daemon.kill()
    start(app, risk=0.04)
    settle(app, sql)

    assert len(app.trace("died")) >= 5
    assert [(n, result.state) for n, (result, _) in enumerate(sent) if not result.ready()] == []
    assert all(result.result == value for result, value in sent if result.successful())
    states = {result.state for result, _ in sent}
    assert states == {"SUCCESS"} if kinds == ["late"] else "FAILURE" in states
    jobs = sql("select group_key from queued.jobs where name in ('early', 'late')")
    assert set(Counter(jobs).values()) == {1}
    assert set(Counter(each["task"] for each in app.trace("started", name="early")).values()) <= {1}


def test_a_chord_ends_if_the_report_of_a_lost_task_is_interrupted(app, celery, sql):
    task = celery.signature
    links = task("crash") | task("late", [1], task_id="fatal")
    body = chord([links, task("late", [0, 1])], task("late", [1])).delay()
    start(app)
    settle(app, sql)
    assert sql("select attempts from queued.jobs where name = 'celery.finish_task'") == [(2,)]
    assert body.state == "FAILURE"


def test_a_lost_task_ends_all_that_waits_for_it(app, celery, sql):
    def add():
        return celery.signature("late", [0, 1], immutable=True)

    def failures():
        crash = partial(celery.signature, "crash")
        return [
            crash() | group(add(), add()),
            crash() | chord([add(), add()], add()),
            chord([crash(), add()], add()),
            chord([crash(), add()], add() | add()),
            chord([crash(), add()], group(add(), add())),
            chord([crash(), add()], add() | group(add(), add())),
            chord([crash(), add()], chord([add(), add()], add())),
        ]

    alone = [each.delay() for each in failures()]
    nested = [chord([each, add()], add()).delay() for each in failures()]
    start(app)
    settle(app, sql)
    ended = [result.ready() and result.failed() for result in alone + nested]
    assert ended == [True] * len(ended)
    assert sql("select key from queued.stored_value where expires_at is null") == []


def test_a_chord_outlasts_the_results_of_its_parts_and_then_leaves_none(app, celery, client, sql):
    task = celery.signature
    app.cli("pause", "early").check_returncode()
    header = [task("late", [0, 1], task_id="first"), task("early", [0, 2])]
    body = chord(header, task("late", [4])).delay()
    daemon = start(app, EXPIRES="0.05")
    daemon.wait_for("job.completed")
    app.until(lambda: celery.AsyncResult("first").state == "PENDING")
    app.cli("resume", "early").check_returncode()
    settle(app, sql)
    assert [each["value"] for each in app.trace("started", task=body.id)] == [[1, 2]]
    app.until(lambda: celery.AsyncResult(body.id).state == "PENDING")
    daemon.kill()
    start(app)
    app.until(lambda: not sql("select key from queued.stored_value where value is not null"))


class Witness:
    """Unpickling this makes a folder."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("accepted", ["json", "json pickle"])
def test_only_a_worker_that_accepts_pickles_unpickles(app, celery, client, sql, accepted):
    unpickled = app.folder / "unpickled"
    task = celery.signature("ignore", [Witness(unpickled)], serializer="pickle")
    result, cancelled = task.delay(), task.apply_async(countdown=600)
    app.cli("pause", "ignore").check_returncode()
    start(app, ACCEPT=accepted)
    [job] = client.jobs(group=result.id)
    with Server(app.dsn) as server:
        operator = server.as_("root", "operator")
        for path in (f"/jobs/{job.id}", f"/api/jobs/{job.id}"):
            assert "Witness" in operator.get(path).text
    assert "Witness" in app.cli("show", job.id).stdout
    assert not unpickled.exists()

    app.cli("resume", "ignore").check_returncode()
    client.wait(job.id, 30)
    assert unpickled.exists() == ("pickle" in accepted)
    if unpickled.exists():
        unpickled.rmdir()
    client.group(cancelled.id).cancel()
    settle(app, sql)
    assert unpickled.exists() == ("pickle" in accepted)
    assert result.state == ("SUCCESS" if "pickle" in accepted else "FAILURE")
    assert cancelled.ready()


def test_an_errback_is_called_once_if_an_inner_chord_fails(app, celery, client, sql):
    task = celery.signature
    canvas = task("crash")
    for _ in range(3):
        canvas = chord([task("late", [0, 1]), canvas], task("late", [1]))
    canvas.link_error(task("ignore", [None], immutable=True))
    body = canvas.delay()
    start(app)
    settle(app, sql)
    assert (body.state, len(client.jobs(name="ignore"))) == ("FAILURE", 1)
