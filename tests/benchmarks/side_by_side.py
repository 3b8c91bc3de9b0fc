"""queued and its peers, put through the same measurements of enqueueing and latency."""

import statistics
from functools import partial

from . import contenders
from .contenders import CONTENDERS, Queued
from .plan import Row, Section, Target
from .programs import tally


def enqueue(mode, contender, lab):
    jobs = lab.scaled(contender.in_bulk if mode == "bulk" else contender.one_by_one)
    with lab.trial() as trial:
        contender.prepare(trial)
        trial.sql.execute("checkpoint")
        seconds = contender.produce(trial, mode, jobs)
        if not contender.unfinished(trial):
            raise RuntimeError("The producer stored nothing")
        return {"jobs/s": jobs / seconds}


def latency(contender, lab):
    warm_up, jobs = 20, lab.scaled(200)
    with lab.trial() as trial:
        contender.prepare(trial)
        contender.start(trial)
        contender.produce(trial, "one", 0)
        trial.wait_until("the first job ran", lambda: tally.count(trial.folder))
        contender.produce(trial, "paced", warm_up + jobs)
        runs = 2 + warm_up + jobs
        trial.wait_until("every job started", lambda: tally.count(trial.folder) == runs)
        delays = tally.delays(trial.folder)[warm_up:]
    percentiles = statistics.quantiles(delays, n=100, method="inclusive")
    return {"p50 ms": 1000 * percentiles[49], "p99 ms": 1000 * percentiles[98]}


def _rows(measure, *targets, workers=True):
    return [
        Row(c.name, partial(measure, c), targets if isinstance(c, Queued) else ())
        for c in CONTENDERS
        if workers or c.settings != "tuned"  # Tuning changes the workers, not the producer.
    ]


PGQUEUER = contenders.PGQUEUER.name
SECTIONS = [
    Section(
        "enqueue",
        "One producer, one job a commit, no worker running.",
        _rows(partial(enqueue, "one"), Target("jobs/s", 1, PGQUEUER), workers=False),
        PGQUEUER,
    ),
    Section(
        "bulk",
        "One producer, 1,000 jobs a commit, no worker running.",
        _rows(partial(enqueue, "bulk"), Target("jobs/s", 2, PGQUEUER), workers=False),
        PGQUEUER,
    ),
    Section(
        "latency",
        "From the call to enqueue to the handler's start; 200 jobs, 5 to 15 ms apart.",
        _rows(latency, *(Target(p, 1, PGQUEUER, at_most=True) for p in ("p50 ms", "p99 ms"))),
        PGQUEUER,
    ),
]
