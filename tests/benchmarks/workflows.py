"""Workflows that wait: children and signals beside DBOS, and what large ones cost other jobs."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import queued

from . import daemon, install, reactions
from .lab import PROGRAMS
from .plan import Row, Section, Target
from .reactions import START

RATE = "per second"
GROWTH = "supervisor's growth MiB"
WARM_UP = 8
_CONFIG = (
    "".join(
        daemon.handler(name, call=f"workflow_handlers:{name}")
        for name in ("child", "calls", "gathers", "waits", "hoards")
    )
    + daemon.NOOP
    + reactions.PROBE
)
# What a daemon leaves of a job that waits for a signal. Running a million would take minutes.
_SUSPEND_ALL = """
    insert into queued.step (job_id, stored_at, number, name, kind)
    select id, now(), 0, 'go', 'signal' from queued.pending;
    insert into queued.job_state (id, started_at, attempts, waits_for)
    select id, now(), 0, 'go' from queued.pending;
    update queued.pending set due_at = 'infinity', has_state = true
"""


@contextmanager
def _running(lab, seed=None, config=""):
    with lab.trial(seed) as trial:
        daemon.install(trial, _CONFIG + config)
        daemon.start(trial)
        with queued.Client(trial.dsn) as client:
            yield trial, client


def _have_ended(trial, ids):
    query = "select count(*) from queued.outcome where id = any(%s::bigint[])"
    return trial.value(query, ids) == len(ids)


def _await_results(trial, ids, expected):
    """Return the time by which the jobs had completed, each with this result."""
    ended = trial.wait_until("the jobs had ended", partial(_have_ended, trial, ids))
    query = "select array_agg(distinct result::text) from queued.outcome where id = any(%s)"
    if (found := trial.value(query, ids)) != [str(expected)]:
        raise RuntimeError(f"The results were {found}, not {expected}")
    return ended


def _await_suspension(trial, ids):
    query = "select count(waits_for) from queued.job_state where id = any(%s::bigint[])"
    trial.wait_until("the jobs were suspended", lambda: trial.value(query, ids) == len(ids))


def calls(jobs, children, lab):
    jobs = lab.scaled(jobs, at_least=1)
    with _running(lab) as (trial, client):
        for count, size in ((WARM_UP, 5), (jobs, children)):
            began = time.monotonic()
            ids = client.enqueue_many("calls", [{"children": size}] * count)
            seconds = _await_results(trial, ids, sum(range(size))) - began
    return {RATE: jobs * children / seconds}


def signals(jobs, lab):
    jobs = lab.scaled(jobs)
    with _running(lab) as (trial, client):
        for count in (WARM_UP, jobs):
            ids = client.enqueue_many("waits", [{}] * count)
            _await_suspension(trial, ids)
            began = time.monotonic()
            for job_id in ids:
                client.signal(job_id, "go", 1)
            seconds = _await_results(trial, ids, 1) - began
    return {RATE: jobs / seconds}


def _dbos_seconds(lab, *arguments):
    python = install.dbos_python()
    with lab.trial() as trial:
        return float(trial.run(python, PROGRAMS / "workflows_with_dbos.py", *map(str, arguments)))


def dbos_calls(jobs, children, lab):
    jobs = lab.scaled(jobs, at_least=1)
    return {RATE: jobs * children / _dbos_seconds(lab, "calls", jobs, children)}


def dbos_signals(jobs, lab):
    jobs = lab.scaled(jobs)
    return {RATE: jobs / _dbos_seconds(lab, "signals", jobs)}


def seed_suspended(trial):
    daemon.install(trial, _CONFIG)
    daemon.enqueue(trial.sql, trial.lab.scaled(1_000_000), "waits", priority=10, delay="1 day")
    trial.sql.execute(_SUSPEND_ALL)


def drain(seed, lab):
    with _running(lab, seed) as (trial, _):
        starts = [reactions.probe(trial, trial.sql) for _ in range(21)]
        rate = daemon.drain_warm(trial, lab.scaled(50_000))["jobs/s"]
    return {RATE: rate, START: statistics.median(starts)}


def _beside_probes(trial, work):
    """The seconds that the work takes, and the longest that another job waits meanwhile."""

    def timed():
        began = time.monotonic()
        work()
        return time.monotonic() - began

    with ThreadPoolExecutor(1) as pool:
        seconds = pool.submit(timed)
        return reactions.worst_until(trial, seconds.done)[START], seconds.result()


def gather(children, lab):
    children = lab.scaled(children)
    with _running(lab) as (trial, client):
        for size in (100, children):
            ids = client.enqueue_many("gathers", [{"children": size}])
            work = partial(_await_results, trial, ids, sum(range(size)))
            start_ms, seconds = _beside_probes(trial, work)
    return {RATE: children / seconds, START: start_ms}


def _held_gather(trial, client, children):
    """The id of a suspended gather whose children are paused."""
    trial.run(*daemon.QUEUED, "pause", "child")
    job_id = client.enqueue("gathers", {"children": children})
    _await_suspension(trial, [job_id])
    reactions.probe(trial, trial.sql)  # This starts the probes' worker.
    return job_id


def cancel(children, lab):
    children = lab.scaled(children)
    with _running(lab) as (trial, client):
        job_id = _held_gather(trial, client, children)
        began = time.monotonic()
        client.get(job_id)
        get_ms = 1000 * (time.monotonic() - began)
        start_ms, seconds = _beside_probes(trial, partial(client.cancel, job_id))
        if trial.value("select count(*) from queued.outcome where state = 'cancelled'") <= children:
            raise RuntimeError("Some children were not cancelled")
    return {RATE: children / seconds, START: start_ms, "get ms": get_ms}


def retry(children, lab):
    children = lab.scaled(children)
    with _running(lab) as (trial, client):
        client.cancel(job_id := _held_gather(trial, client, children))
        trial.run(*daemon.QUEUED, "resume", "child")
        start_ms, seconds = _beside_probes(
            trial, lambda: _await_results(trial, [client.retry(job_id)], sum(range(children)))
        )
    return {RATE: children / seconds, START: start_ms}


def _peak_mib(process):
    with open(f"/proc/{process.pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def waking(lab):
    megabytes = lab.scaled(30, at_least=1)
    with _running(lab, config="[queues.default]\nconcurrency = 12\n") as (trial, client):
        before = _peak_mib(trial.daemons[0])
        ids = client.enqueue_many("hoards", [{"megabytes": megabytes}] * 12)
        _await_suspension(trial, ids)
        for job_id in ids:
            client.signal(job_id, "go")
        _await_results(trial, ids, megabytes * 1_000_000)
        return {GROWTH: _peak_mib(trial.daemons[0]) - before}


def _beside_dbos(name, own, peer, *sizes):
    return [
        Row(name, partial(own, *sizes), (Target(RATE, 2, f"DBOS: {name}"),)),
        Row(f"DBOS: {name}", partial(peer, *sizes)),
    ]


ALONE, SMALL = "drain and start alone", "gather of 10,000"
PROMPT = Target(START, 2000, at_most=True)
SECTIONS = [
    Section(
        "workflows",
        "The rates are of child calls, signals, jobs or children, up to the last stored result."
        " A start is that of a job in another queue: the median beside suspended workflows, and"
        " otherwise the longest.",
        [
            *_beside_dbos("200 parents call 5 children in turn", calls, dbos_calls, 200, 5),
            *_beside_dbos("one parent calls 100 children in turn", calls, dbos_calls, 1, 100),
            *_beside_dbos("500 waiting workflows get a signal", signals, dbos_signals, 500),
            Row(ALONE, partial(drain, None)),
            Row(
                "drain and start beside 1,000,000 suspended",
                partial(drain, seed_suspended),
                (Target(RATE, 0.8, ALONE), Target(START, 1.5, ALONE, at_most=True)),
            ),
            Row(SMALL, partial(gather, 10_000), (PROMPT,)),
            Row(
                "gather of 100,000",
                partial(gather, 100_000),
                (Target(RATE, 0.8, SMALL), PROMPT),
                once=True,
            ),
            Row("cancel 100,000 children", partial(cancel, 100_000), (PROMPT,), once=True),
            Row("retry 10,000 children", partial(retry, 10_000), (PROMPT,), once=True),
            Row(
                "12 jobs with 30 MB of steps wake",
                waking,
                (Target(GROWTH, 100, at_most=True),),
                once=True,
            ),
        ],
    )
]
