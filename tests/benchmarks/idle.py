"""What a daemon costs while it has nothing to do."""

import time

from . import daemon
from .costs import cpu_seconds, family
from .lab import Lab
from .plan import Row, Section, Target

STATEMENTS = """
    select coalesce(sum(calls), 0)::bigint from pg_stat_statements
    where query not like '%pg_stat_statements%'
"""


def idle(lab, prepare=lambda trial: None):
    # A server of its own, since counting statements would tax every other measurement.
    counting = {"shared_preload_libraries": "pg_stat_statements"}
    with Lab.open(lab.scale, lab.limit_seconds, counting) as own, own.trial() as trial:
        trial.sql.execute("create extension pg_stat_statements")
        daemon.install(trial)
        prepare(trial)
        supervisor = daemon.start(trial)
        daemon.drain_warm(trial, 1000)
        time.sleep(lab.scaled(5, at_least=1))

        seconds = lab.scaled(15, at_least=2)
        statements, cpu = trial.value(STATEMENTS), cpu_seconds(supervisor)
        time.sleep(seconds)
        return {
            "statements/s": (trial.value(STATEMENTS) - statements) / seconds,
            "% CPU": 100 * (cpu_seconds(supervisor) - cpu) / seconds,
            "MB PSS": sum(p.memory_full_info().pss for p in family(supervisor)) / 1e6,
        }


LIMITS = {"statements/s": 2, "% CPU": 0.5, "MB PSS": 100}
TARGETS = tuple(Target(figure, limit, at_most=True) for figure, limit in LIMITS.items())
SECTIONS = [
    Section(
        "idle",
        "All of the daemon's processes over 15 seconds, from 5 seconds after a burst of jobs.",
        [Row("queued", idle, TARGETS, once=True)],
    )
]
