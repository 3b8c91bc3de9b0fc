"""Large groups, and a large fan-in."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import queued

from . import daemon
from .features import fan_in
from .plan import Row, Section, Target

PLAIN = "100,000 plain jobs"


def _seconds(work):
    began = time.monotonic()
    work()
    return time.monotonic() - began


def large_group(lab):
    jobs = lab.scaled(1_000_000)
    with lab.trial() as trial, queued.Client(trial.dsn) as client, ThreadPoolExecutor(1) as pool:
        daemon.install(trial)
        daemon.enqueue(trial.sql, jobs, "unserved", group_key="large")
        trial.settle()
        daemon.start(trial)
        group = client.group("large")

        def other_job():
            client.wait(client.enqueue("noop", {"n": 0}), 60)

        other_job()
        pending_s = _seconds(group.counts)
        cancelling = pool.submit(_seconds, group.cancel)
        longest_s = _seconds(other_job)
        while not cancelling.done():
            time.sleep(0.05)
            longest_s = max(longest_s, _seconds(other_job))
        final_s = _seconds(group.counts)
        if group.counts()["cancelled"] != jobs:
            raise RuntimeError(f"Not all of {jobs:,} jobs were cancelled: {group.counts()}")
        return {
            "counts, s": max(pending_s, final_s),
            "cancelled/s": jobs / cancelling.result(),
            "longest other job, s": longest_s,
        }


def drain(fill, lab):
    with lab.trial() as trial:
        daemon.install(trial)
        daemon.start(trial)
        return daemon.drain_warm(trial, lab.scaled(100_000), fill)


SECTIONS = [
    Section(
        "groups",
        "`counts()` is timed while all jobs are pending and once all are final; the slower is"
        " shown. During `cancel()`, other jobs are timed from their enqueue to their result.",
        [
            Row(
                "a group of 1,000,000 jobs",
                large_group,
                (
                    Target("counts, s", 1, at_most=True),
                    Target("longest other job, s", 1, at_most=True),
                ),
                once=True,
            )
        ],
    ),
    Section(
        "fan-in",
        "Timed as in `shapes`. One job comes after all the others, and gets their results.",
        [
            Row(PLAIN, partial(drain, daemon.enqueue)),
            Row("a fan-in of 100,000", partial(drain, fan_in), (Target("jobs/s", 0.5, of=PLAIN),)),
        ],
        baseline=PLAIN,
    ),
]
