"""How long a person waits: for a start, and for the operator's commands on a bad night."""

import statistics
import sys
import time
from functools import partial

from . import daemon
from .plan import Row, Section, Target

TIMED_IMPORT = "import time; t = time.monotonic(); import queued; print(time.monotonic() - t)"
CONFIG = daemon.NOOP + daemon.handler("fail")


def seed_bad_night(trial):
    daemon.install(trial, CONFIG)
    daemon.enqueue(trial.sql, trial.lab.scaled(30_000), "fail")
    trial.run(*daemon.QUEUED, "run", "--once")
    daemon.enqueue(trial.sql, trial.lab.scaled(2_000_000))


def seed_tenants(trial):
    daemon.install(trial, CONFIG)
    trial.sql.execute(
        "select count(queued.submit('noop', array_fill('{}'::text, array[20]),"
        " tenant => 'tenant:' || mod(n, %s))) from generate_series(1, %s) n",
        (trial.lab.scaled(10_000), trial.lab.scaled(100_000)),
    )


def import_queued(lab):
    with lab.trial() as trial:
        seconds = [float(trial.run(sys.executable, "-c", TIMED_IMPORT)) for _ in range(3)]
    return {"ms": 1000 * statistics.median(seconds)}


def command(words, lab, seed=None):
    with lab.trial(seed) as trial:
        daemon.install(trial, CONFIG)
        if "ID" in words:
            failed = trial.value("select id from queued.jobs where state = 'failed' limit 1")
            words = words.replace("ID", str(failed))
        began = time.monotonic()
        trial.run(*daemon.QUEUED, *words.split())
        return {"ms": 1000 * (time.monotonic() - began)}


def _within(milliseconds):
    return (Target("ms", milliseconds, at_most=True),)


SECTIONS = [
    Section(
        "startup",
        "The import alone; the commands from start to exit, the interpreter's start included.",
        [
            Row("import queued", import_queued, _within(30)),
            Row("queued --help", partial(command, "--help"), _within(100)),
            Row("queued enqueue", partial(command, "enqueue noop {}"), _within(350)),
        ],
    ),
    Section(
        "operator",
        "From start to exit, with 2,000,000 pending jobs and 30,000 failures.",
        [
            Row(f"queued {words}", partial(command, words, seed=seed_bad_night), _within(1000))
            for words in ("status", "jobs", "jobs --state failed", "jobs --by-error", "show ID")
        ]
        + [
            Row(
                f"queued {words}, 10,000 tenants",
                partial(command, words, seed=seed_tenants),
                _within(1000),
            )
            for words in ("status --by-tenant", "jobs --tenant tenant:7")
        ],
    ),
]
