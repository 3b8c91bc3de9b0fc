"""Constant enqueueing with retention on: whether anything slows down or grows with time."""

import os
import statistics
import sys
import time
from dataclasses import replace
from functools import partial

from . import costs, daemon
from .backlogs import Backlog
from .plan import Row, Section, Target
from .tables import number

JOBS_A_SECOND = int(os.environ.get("BENCH_STEADY_RATE", "2000"))
SECONDS, RETENTION_SECONDS, SAMPLES, COMMITS_A_SECOND = 900, 60, 45, 10
MIX = Backlog(30, queues=2, priorities=3, async_share=0.5)
FLAKY = daemon.handler("flaky", "fail_at_first", retry_on=["ConnectionError"], backoff="250ms")
COMPLETED = "select coalesce(sum(jobs), 0)::bigint from queued.job_stats where state = 'completed'"
RATE, BACKLOG, TABLES, MEMORY = "jobs/s", "backlog", "tables MB", "supervisor MB"


class Producer:
    """Enqueues at a fixed rate. When it is held up, it catches up."""

    def __init__(self, connection):
        self.jobs = 0
        self._connection = connection
        self._commits = 0
        self._newest_id = 0
        self._began = time.monotonic()

    def run_until(self, seconds):
        while (due := self._commits / COMMITS_A_SECOND) < seconds:
            time.sleep(max(0, self._began + due - time.monotonic()))
            self._commit(max(4, JOBS_A_SECOND // COMMITS_A_SECOND))

    def _commit(self, jobs):
        connection, few = self._connection, max(1, jobs // 100)
        ids = [
            *replace(MIX, seed=self._commits).fill(connection, jobs - 3 * few),
            *daemon.enqueue(connection, few, "flaky"),
            *daemon.enqueue_with_keys("serial_key", connection, few, keys=few),
            *daemon.enqueue_with_keys("unique_key", connection, few, keys=few),
        ]
        connection.commit()
        self._commits += 1
        # A unique key that is still held returns an older job.
        self.jobs += sum(id > self._newest_id for id in ids)
        self._newest_id = max(ids)


def _samples(trial, supervisor, producer, seconds):
    completed, sampled_at = 0, time.monotonic()
    for index in range(1, SAMPLES + 1):
        due = seconds * index / SAMPLES
        producer.run_until(due)
        before, completed = completed, trial.value(COMPLETED)
        since, sampled_at = sampled_at, time.monotonic()
        sample = {
            RATE: (completed - before) / (sampled_at - since),
            BACKLOG: producer.jobs - completed,
            "finished jobs kept": trial.value("select count(*) from queued.outcome"),
            TABLES: costs.table_bytes(trial) / 1e6,
            MEMORY: supervisor.memory_info().rss / 1e6,
        }
        line = "; ".join(f"{number(value)} {name}" for name, value in sample.items())
        print(f"steady: at {due:.0f} s: {line}", file=sys.stderr)
        yield sample


def _compare_thirds(samples):
    third, figures = len(samples) // 3, {}
    for name in samples[0]:
        middle = statistics.mean(sample[name] for sample in samples[third:-third])
        last = statistics.mean(sample[name] for sample in samples[-third:])
        figures |= {name: last, f"{name}, last / middle": last / max(1, middle)}
    return figures


def steady(lab):
    retention = f"[retention]\ncompleted = {lab.scaled(RETENTION_SECONDS, at_least=1)}\n"
    with lab.trial() as trial:
        daemon.install(trial, MIX.config() + daemon.NOOP + FLAKY + retention)
        supervisor = daemon.start(trial)
        cpu, producer = costs.CpuMeter(trial), Producer(trial.connect())
        samples = list(_samples(trial, supervisor, producer, lab.scaled(SECONDS)))
        trial.wait_until("the last job finished", lambda: not daemon.unfinished(trial))
        if (completed := trial.value(COMPLETED)) != producer.jobs:
            raise RuntimeError(f"{completed:,} of {producer.jobs:,} jobs completed")
        return _compare_thirds(samples) | cpu.figures()


_at_most = partial(Target, at_most=True)
TARGETS = (
    Target(RATE, 0.95 * JOBS_A_SECOND),
    Target(f"{RATE}, last / middle", 0.95),
    _at_most(BACKLOG, JOBS_A_SECOND),  # A backlog this small is too noisy to judge by its ratio.
    _at_most(f"{TABLES}, last / middle", 1.1),
    _at_most(f"{MEMORY}, last / middle", 1.05),
)
SECTIONS = [
    Section(
        "steady",
        f"15 minutes at $BENCH_STEADY_RATE ({JOBS_A_SECOND:,}) jobs a second for 30 handlers, with"
        " 1% each of retries, serial keys and unique keys. Completed jobs are kept for a minute,"
        f" and autovacuum is at its defaults. Figures are means of the last third of {SAMPLES}"
        " samples. The backlog is sampled just after a commit, which adds a tenth of a second's"
        " jobs.",
        [Row("queued", steady, TARGETS, once=True)],
    )
]
