"""The same Celery application on Redis with Celery's worker, and on queued."""

import sys
from functools import partial

from . import contenders, daemon, install
from .lab import PROGRAMS
from .plan import Row, Section, Target

APP = PROGRAMS / "celery_app.py"
SLOTS = 4
TUNED = [("--pool=solo", "--prefetch-multiplier=64")] * 2
PREFORK = [(f"--concurrency={SLOTS}",)]


def on_redis(settings, workers, lab):
    peer, jobs = contenders.Celery("defaults"), lab.scaled(3000)
    with lab.trial() as trial:
        trial.env["BENCH_CELERY"] = settings
        peer.install(trial)
        seconds = float(trial.run(install.python(), APP, "load", str(jobs)))
        for options in workers:
            trial.start(install.python(), APP, "work", *options)
        figures = daemon.time_drain(trial, jobs, partial(peer.unfinished, trial))
        return figures | {"delay/s": (jobs - 1) / seconds}


def on_queued(settings, jobs, lab):
    """`.delay()` is timed on a part of the backlog, and the rest are copies of those jobs."""
    sent, jobs = lab.scaled(2000), lab.scaled(jobs)
    with lab.trial() as trial:
        trial.env["BENCH_CELERY"] = settings
        daemon.install(trial, f"[queues.default]\nconcurrency = {SLOTS}\n", celery="celery_app:app")
        seconds = float(trial.run(sys.executable, APP, "load", str(sent)))
        trial.sql.execute(
            """select queued.enqueue(name, replace(payload::text, group_key, group_key || copy),
                group_key => group_key || copy)
            from (select * from queued.jobs offset 0) sent, generate_series(2, %s) copy""",
            [jobs // sent],
        )
        trial.settle()
        figures = daemon.drain_cold(
            trial, range(1, trial.value("select count(*) from queued.job") + 1)
        )
        return figures | {"delay/s": (sent - 1) / seconds}


def _pair(name, settings, workers, jobs, times):
    peer = Row(f"{name}, Celery on Redis", partial(on_redis, settings, workers))
    targets = (Target("jobs/s", times, peer.name), Target("delay/s", 0.6, peer.name))
    return [peer, Row(f"{name}, queued", partial(on_queued, settings, jobs), targets)]


SECTIONS = [
    Section(
        "celery",
        f"A backlog of one Celery task that does nothing, on {SLOTS} slots of queued. Celery"
        f" is tuned for `acks_late`, and is a prefork pool of {SLOTS} at its defaults.",
        [
            *_pair("acks_late", "late", TUNED, 30_000, 4),
            *_pair("acks_late and results", "late results", TUNED, 10_000, 2),
            *_pair("defaults", "", PREFORK, 6000, 2),
        ],
    )
]
