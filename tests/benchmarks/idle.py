"""What a daemon costs while it has nothing to do."""

import time

import psutil

from . import daemon
from .lab import Lab
from .plan import Row, Section, Target

STATEMENTS = """
    select coalesce(sum(calls), 0)::bigint from pg_stat_statements
    where query not like '%pg_stat_statements%'
"""


def idle(lab):
    # A server of its own, since counting statements would tax every other measurement.
    counting = {"shared_preload_libraries": "pg_stat_statements"}
    with Lab.open(lab.scale, lab.limit_seconds, counting) as own, own.trial() as trial:
        trial.sql.execute("create extension pg_stat_statements")
        daemon.install(trial)
        supervisor = psutil.Process(daemon.start(trial).pid)
        daemon.drain_warm(trial, 1000)
        time.sleep(lab.scaled(5, at_least=1))

        seconds = lab.scaled(15, at_least=2)
        statements, cpu = trial.value(STATEMENTS), _cpu_seconds(supervisor)
        time.sleep(seconds)
        return {
            "statements/s": (trial.value(STATEMENTS) - statements) / seconds,
            "% CPU": 100 * (_cpu_seconds(supervisor) - cpu) / seconds,
            "MB PSS": sum(p.memory_full_info().pss for p in _family(supervisor)) / 1e6,
        }


def _family(process):
    return [process, *process.children(recursive=True)]


def _cpu_seconds(process):
    # The first four are user and system time: its own, and that of children it has reaped.
    return sum(sum(member.cpu_times()[:4]) for member in _family(process))


LIMITS = {"statements/s": 2, "% CPU": 0.5, "MB PSS": 100}
TARGETS = tuple(Target(figure, limit, at_most=True) for figure, limit in LIMITS.items())
SECTIONS = [
    Section(
        "idle",
        "All of the daemon's processes over 15 seconds, from 5 seconds after a burst of jobs.",
        [Row("queued", idle, TARGETS, once=True)],
    )
]
