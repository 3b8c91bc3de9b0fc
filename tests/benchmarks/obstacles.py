"""The drain on a database in the states that slow other PostgreSQL queues down."""

from functools import partial

from . import daemon, history
from .plan import Row, Section, Target

JOBS = 100_000


def seed_future(trial):
    daemon.install(trial)
    daemon.enqueue(trial.sql, trial.lab.scaled(1_000_000), priority=10, delay="1 day")


def seed_other_handler(trial):
    daemon.install(trial)
    daemon.enqueue(trial.sql, trial.lab.scaled(1_000_000), "other", priority=10)


def seed_finished(trial):
    daemon.install(trial)
    history.write(trial, trial.lab.scaled(5_000_000), "'noop'")


def drain(lab, seed=None):
    with lab.trial(seed) as trial:
        daemon.install(trial)
        return _load_and_drain(trial)


def beside_paused(lab):
    with lab.trial(seed_other_handler) as trial:
        daemon.install(trial, daemon.NOOP + daemon.handler("other", "noop"))
        trial.run(*daemon.QUEUED, "pause", "other")
        figures = _load_and_drain(trial)
    # Only now that the daemon has stopped; the unserved row shares this database.
    with lab.trial(seed_other_handler) as trial:
        daemon.install(trial, daemon.handler("other", "noop"))
        trial.run(*daemon.QUEUED, "resume", "other")
    return figures


def under_snapshot(lab):
    with lab.trial() as trial:
        daemon.install(trial)
        ids = daemon.enqueue(trial.sql, lab.scaled(500_000))
        trial.settle()
        holder = trial.connect(autocommit=True)
        holder.execute("begin isolation level repeatable read")
        holder.execute("select count(*) from pg_class")
        return daemon.drain_cold(trial, ids)


def with_empty_statistics(lab):
    with lab.trial() as trial:
        daemon.install(trial)
        trial.settle()
        for table in ("job", "pending", "claimed", "outcome"):
            trial.sql.execute(f"alter table queued.{table} set (autovacuum_enabled = off)")
        ids = daemon.enqueue(trial.sql, lab.scaled(JOBS))
        trial.sql.execute("checkpoint")
        return daemon.drain_cold(trial, ids)


def _load_and_drain(trial):
    ids = daemon.enqueue(trial.sql, trial.lab.scaled(JOBS))
    trial.settle()
    return daemon.drain_cold(trial, ids)


OBSTACLES = {
    "under a held snapshot, 500,000 jobs": under_snapshot,
    "beside 1,000,000 future jobs": partial(drain, seed=seed_future),
    "beside 1,000,000 paused jobs": beside_paused,
    "beside 1,000,000 unserved jobs": partial(drain, seed=seed_other_handler),
    "over 5,000,000 finished jobs": partial(drain, seed=seed_finished),
    "with empty-table statistics": with_empty_statistics,
}
SECTIONS = [
    Section(
        "obstacles",
        "100,000 no-op sync jobs, timed as in `drain`. Jobs that cannot run have higher priority.",
        [Row("clean", drain)]
        + [Row(name, run, (Target("jobs/s", 0.8, "clean"),)) for name, run in OBSTACLES.items()],
        "clean",
    )
]
