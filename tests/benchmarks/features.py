"""Keys, dependencies and limits, each at two sizes to show how its cost grows."""

import time
from functools import partial

from . import daemon
from .backlogs import Chain, OneSerialKey
from .daemon import NOOP, enqueue, enqueue_with_keys, handler
from .plan import Row, Section, Target


def ten_jobs_a_serial_key(connection, jobs):
    return enqueue_with_keys("serial_key", connection, jobs, max(1, jobs // 10))


def fan_in(connection, jobs):
    parents = enqueue(connection, jobs)
    return parents + enqueue(connection, 1, after=parents)


def unique_keys_twice(connection, jobs):
    ids = enqueue_with_keys("unique_key", connection, 2 * jobs, jobs)
    if ids[:jobs] != ids[jobs:]:
        raise RuntimeError("A repeated unique key did not return the first job")
    return ids[:jobs]


def _rates(lab, jobs, fill, config):
    enqueued_a_second = []

    def timed_fill(connection, size):
        began = time.monotonic()
        ids = fill(connection, size)
        enqueued_a_second.append(len(ids) / (time.monotonic() - began))
        return ids

    with lab.trial() as trial:
        daemon.install(trial, config)
        daemon.start(trial)
        run_a_second = daemon.drain_warm(trial, jobs, timed_fill, warm_up=50)["jobs/s"]
    return enqueued_a_second[-1], run_a_second


def growth(jobs, fill, config, lab):
    jobs = lab.scaled(jobs, at_least=20)
    small_enqueue, small_run = _rates(lab, jobs // 10, fill, config)
    tenth = {"enqueued/s, a tenth": small_enqueue, "jobs/s, a tenth": small_run}
    if jobs / small_run > lab.limit_seconds:
        return tenth  # The full size would only reach --limit and lose these figures too.
    full_enqueue, full_run = _rates(lab, jobs, fill, config)
    return tenth | {
        "enqueued/s": full_enqueue,
        "jobs/s": full_run,
        "growth": 10 * max(small_run / full_run, small_enqueue / full_enqueue),
    }


def _row(name, jobs, fill=enqueue, config=NOOP):
    linear = Target("growth", 15, at_most=True)
    return Row(name, partial(growth, jobs, fill, config), (linear,), once=True)


SECTIONS = [
    Section(
        "features",
        "Timed as in `shapes`, in one round. Growth is how many times longer ten times the jobs"
        " take, to enqueue or to run, whichever is worse: 10 is linear and 100 is quadratic."
        " The full size is left out where the tenth shows that it would outlast --limit.",
        [
            _row("100,000 jobs over 10,000 serial keys", 100_000, ten_jobs_a_serial_key),
            _row("a fan-in of 10,000 jobs", 10_000, fan_in),
            _row("a chain of 1,000 jobs", 1000, Chain().fill),
            _row("50,000 unique keys, each sent twice", 50_000, unique_keys_twice),
            _row("10,000 jobs, max_running = 10", 10_000, config=handler("noop", max_running=10)),
            _row(
                "10,000 jobs, a rate_limit that is never reached",
                10_000,
                config=handler("noop", rate_limit="20000/1m"),
            ),
            _row("100,000 jobs over 1 serial key", 100_000, OneSerialKey().fill),
        ],
    )
]
