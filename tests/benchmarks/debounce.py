"""Debouncing under contention, and a backlog that expires all at once."""

import random
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

import psycopg

import queued

from . import daemon
from .costs import cpu_seconds
from .daemon import NOOP, enqueue, handler
from .plan import Row, Section, Target
from .programs import tally

PRODUCERS, KEYS, KEYS_A_TRANSACTION = 16, 100, 3
UNSETTLED = """
    select exists (select from queued.pending) or exists (select from queued.claimed)
        or exists (select from queued.deferred_enqueue)
"""


def _produce(dsn, until, seed):
    """Returns each key that it committed with the time just before, and counts deadlocks."""
    chance, client, commits, deadlocks = random.Random(seed), queued.Client(dsn), [], 0
    options = {"delay": "50ms", "max_delay": "200ms"}
    with psycopg.connect(dsn) as connection:
        while time.monotonic() < until:
            keys = [str(key) for key in chance.sample(range(KEYS), KEYS_A_TRANSACTION)]
            try:
                for key in keys:
                    client.enqueue(
                        "note_run", {"key": key}, debounce_key=key, **options, connection=connection
                    )
                    time.sleep(chance.random() * 0.01)
            except (queued.QueuedError, psycopg.Error) as error:
                if "deadlock" not in str(error):
                    raise
                deadlocks, keys = deadlocks + 1, []
            if keys and chance.random() < 0.8:
                commits += [(key, time.monotonic()) for key in keys]
                connection.commit()
            else:
                connection.rollback()
    return commits, deadlocks


def contention(lab):
    seconds = lab.scaled(20, at_least=3)
    with lab.trial() as trial, ThreadPoolExecutor(PRODUCERS) as threads:
        daemon.install(trial, handler("note_run"))
        daemon.start(trial)
        produce = partial(_produce, trial.dsn, time.monotonic() + seconds)
        commits, deadlocks = zip(*threads.map(produce, range(PRODUCERS)), strict=True)
        trial.wait_until("every key had run", lambda: not trial.value(UNSETTLED))
        runs = defaultdict(list)
        for key, *times in map(str.split, (trial.folder / "runs").read_text().splitlines()):
            runs[key].append(tuple(map(float, times)))
    waits = [
        min((began - at for began, _ in runs[key] if began > at), default=None)
        for own in commits
        for key, at in own
    ]
    return {
        "commits/s": len(waits) / seconds,
        "runs/s": sum(map(len, runs.values())) / seconds,
        "longest wait, ms": 1000 * max(filter(None, waits)),
        "overlaps": sum(b[0] < a[1] for own in runs.values() for a, b in pairwise(sorted(own))),
        "deadlocks": sum(deadlocks),
        "commits with no run": waits.count(None),
    }


def mass_expiry(lab):
    jobs = lab.scaled(1_000_000)
    with lab.trial() as trial, queued.Client(trial.dsn) as client:
        daemon.install(trial, NOOP + handler("late", "noop"))
        seconds = lab.scaled(5, at_least=2)
        lead = f"{jobs / 20_000 + 2 * seconds + 5} seconds"
        expires = trial.value("select now() + %s::interval", lead)
        enqueue(trial.sql, jobs, "late", delay="1d", expires=expires)
        trial.settle()
        supervisor = daemon.start(trial)
        client.wait(client.enqueue("noop"), 30)
        time.sleep(1)
        cpu = cpu_seconds(supervisor)
        time.sleep(seconds)
        idle = 100 * (cpu_seconds(supervisor) - cpu) / seconds
        if (left := expires.timestamp() - time.time()) < 0:
            raise RuntimeError("The jobs expired before the idle time had been measured")
        time.sleep(left)

        began, waits = time.monotonic(), []
        is_left = "select id from queued.pending where name = 'late' order by id desc limit 1"
        while not waits or trial.value(is_left):
            sent, ran = time.monotonic(), tally.count(trial.folder)
            client.enqueue("noop")
            started = trial.wait_until("a job ran", lambda ran=ran: tally.count(trial.folder) > ran)
            waits.append(started - sent)
            time.sleep(0.05)
        return {
            "% CPU before": idle,
            "expired/s": jobs / (time.monotonic() - began),
            "longest wait, ms": 1000 * max(waits),
        }


NEVER = [Target(name, 0, at_most=True) for name in ("overlaps", "deadlocks", "commits with no run")]
NO_STALL = [
    Target("% CPU before", 0.5, at_most=True),
    Target("longest wait, ms", 300, at_most=True),
]
SECTIONS = [
    Section(
        "debounce",
        "Each transaction debounces three random keys and stays open for up to 30 ms; a fifth roll"
        " back. The wait is from a commit to the key's next start. During the expiry, it is from"
        " the enqueue of another handler's job to its start.",
        [
            Row("16 producers debouncing 100 keys", contention, tuple(NEVER), once=True),
            Row("1,000,000 jobs that expire at once", mass_expiry, tuple(NO_STALL), once=True),
        ],
    )
]
