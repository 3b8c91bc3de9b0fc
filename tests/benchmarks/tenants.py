"""What turns and limits per tenant cost, and how fair they are."""

import time
from functools import partial

from . import daemon
from .backlogs import Backlog
from .plan import Row, Section, Target
from .programs import tally

JOBS = 200_000
PLAIN = "no tenants"
PLAIN_30 = "no tenants, 30 handlers"
START = "start ms"
SPREAD = "% from an equal share"
# Runs of jobs go to the tenants in turn, and each to a random handler.
SUBMIT = """
    select unnest(queued.submit((%(names)s::text[])[1 + mod(abs(hashint4(run)), %(handlers)s)],
        array(select '{"n": ' || n || '}' from generate_series(1, %(length)s) n),
        tenant => 'tenant-' || mod(run, %(tenants)s)))
    from generate_series(1, %(runs)s::integer) run
"""


def _fill(trial, backlog, jobs, tenants):
    length = max(1, min(10, jobs // (2 * (tenants or 1))))
    parameters = {"names": backlog.names, "handlers": backlog.handlers, "tenants": tenants}
    rows = trial.sql.execute(SUBMIT, parameters | {"length": length, "runs": jobs // length})
    ids = [job_id for (job_id,) in rows.fetchall()]
    trial.settle()
    return ids


def drain(lab, tenants=None, handlers=1):
    backlog = Backlog(handlers)
    if tenants and tenants > 1000:
        tenants = lab.scaled(tenants)
    with lab.trial() as trial:
        daemon.install(trial, backlog.config())
        return daemon.drain_cold(trial, _fill(trial, backlog, lab.scaled(JOBS), tenants))


def _add_flood(trial, name="noop"):
    daemon.enqueue(trial.sql, trial.lab.scaled(1_000_000), name, tenant="flood")


def seed_flood(trial):
    daemon.install(trial)
    _add_flood(trial, "other")


def beside_held(lab, is_paused):
    """The flood's handler has a limit in one case. Its one start an hour is used beforehand."""
    limit = {} if is_paused else {"rate_limit_per_tenant": "1/1h"}
    with lab.trial(seed_flood) as trial:
        daemon.install(trial, daemon.NOOP + daemon.handler("other", "noop", **limit))
        trial.sql.execute("delete from queued.pause")  # Both cases use this database.
        if is_paused:
            trial.sql.execute("insert into queued.pause (kind, name) values ('tenant', 'flood')")
        trial.run(*daemon.QUEUED, "run", "--once")
        for record in trial.folder.glob("*.count"):
            record.unlink()
        ids = daemon.enqueue(trial.sql, lab.scaled(JOBS))
        trial.settle()
        return daemon.drain_cold(trial, ids)


def newcomers(lab):
    """The longest wait of new tenants' jobs, of the flood's handler and of another."""
    with lab.trial() as trial:
        daemon.install(trial, daemon.handler("noop", "stamp_if_sent") + daemon.handler("stamp"))
        _add_flood(trial)
        trial.settle()
        last = trial.value("select max(id) from queued.job")
        (trial.folder / "delays").touch()
        daemon.start(trial)
        trial.wait_until("the flood was running", lambda: tally.count(trial.folder) > 1000)
        for n, tenant in enumerate("ayzbxc"):
            name = "stamp" if n % 3 == 2 else "noop"
            daemon.enqueue(trial.sql, 1, name, lambda _: {"sent": time.monotonic()}, tenant=tenant)
            trial.wait_until("it had run", lambda n=n: len(tally.delays(trial.folder)) > n)
        if not trial.value("select true from queued.pending where id = %s", last):
            raise RuntimeError("The flood ended before the last new tenant's job ran")
        return {START: 1000 * max(tally.delays(trial.folder))}


def shares(lab):
    """Compares the tenants' parts of the first half of the jobs to finish."""
    with lab.trial() as trial:
        daemon.install(trial)
        for _ in range(3):
            daemon.start(trial)
        jobs, connection = lab.scaled(JOBS // 10), trial.connect()
        connection.execute("select")  # This begins the transaction.
        for n in range(10):
            daemon.enqueue(connection, jobs, tenant=f"tenant-{n}")
        connection.commit()
        trial.wait_for_outcomes(10 * jobs, partial(daemon.unfinished, trial))
        # Outcomes that are stored together share a time, so the cut must not fall among them.
        counts = trial.value(
            "select array_agg(finished) from ("
            " select count(*) filter (where finished_at <= (select percentile_disc(0.5)"
            "  within group (order by finished_at) from queued.outcome)) as finished"
            " from queued.jobs group by tenant) by_tenant"
        )
        return {SPREAD: max(100 * abs(10 * count / sum(counts) - 1) for count in counts)}


def _rate(name, measure, share, of=PLAIN):
    return Row(name, measure, (Target("jobs/s", share, of),))


SECTIONS = [
    Section(
        "tenants",
        "200,000 no-op jobs, timed as in `drain`.",
        [
            Row(PLAIN, drain),
            _rate("100 tenants", partial(drain, tenants=100), 0.7),
            Row(PLAIN_30, partial(drain, handlers=30)),
            Row("100 tenants, 30 handlers", partial(drain, tenants=100, handlers=30)),
            _rate(
                "100,000 tenants, 30 handlers", partial(drain, tenants=100_000, handlers=30), 0.25
            ),
            _rate("beside 1,000,000 of a paused tenant", partial(beside_held, is_paused=True), 0.8),
            _rate(
                "beside 1,000,000 of a tenant at its limit",
                partial(beside_held, is_paused=False),
                0.8,
            ),
        ],
        PLAIN,
    ),
    Section(
        "fairness",
        "The longest wait of six new tenants' jobs; and the largest difference from an equal share"
        " when half of the jobs have finished.",
        [
            Row("behind 1,000,000 jobs", newcomers, (Target(START, 300, at_most=True),)),
            Row("10 tenants, 3 daemons", shares, (Target(SPREAD, 10, at_most=True),)),
        ],
    ),
]
