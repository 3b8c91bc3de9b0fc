"""The same backlogs, drained by queued and by its peers."""

from dataclasses import replace
from functools import partial

from . import costs, daemon
from .backlogs import ONE_HANDLER, Backlog, Chain, OneSerialKey, random_words
from .contenders import (
    CONTENDERS,
    FIRST_RELEASE,
    LAST_RELEASE,
    QUEUED,
    QUEUED_ASYNC,
    TUNED_GRAPHILE,
    TUNED_PGQUEUER,
)
from .plan import Row, Section, Target

OURS = (QUEUED, QUEUED_ASYNC)
CHARTED = "handlers-30"
STORAGE = (
    " WAL is counted while the backlog is loaded and while it is drained. Kept bytes are the tables"
    " and indexes afterwards, compacted by VACUUM FULL; Graphile Worker keeps no finished job."
)


def drain(contender, backlog, jobs, with_storage, lab):
    jobs = lab.scaled(jobs)
    with lab.trial() as trial:
        contender.prepare(trial, backlog)
        empty = costs.table_bytes(trial) if with_storage else None
        before_load = costs.wal_bytes(trial)
        contender.load(trial, backlog, jobs)
        after_load = costs.wal_bytes(trial)
        trial.settle()
        before_drain = costs.wal_bytes(trial)
        contender.start(trial)
        figures = daemon.time_drain(trial, jobs, partial(contender.unfinished, trial))
        if backlog.function == "log_and_answer":
            _check_kept(trial, jobs)
        if with_storage:
            figures["enqueue WAL B/job"] = (after_load - before_load) / jobs
            figures["drain WAL B/job"] = (costs.wal_bytes(trial) - before_drain) / jobs
            figures["kept B/job"] = max(0, costs.kept_bytes(trial) - empty) / jobs
        return figures


def _check_kept(trial, jobs):
    results = trial.value("select count(result) from queued.outcome")
    outputs = trial.value("select count(distinct job_id) from queued.job_output")
    if not results == outputs == jobs:
        raise RuntimeError(f"{jobs:,} jobs left {results:,} results and {outputs:,} outputs")


def _section(name, method, backlog, sizes, times, rival, with_storage=False):
    """`sizes` has each contender's number of jobs. queued must reach `times` the rival's rate."""
    rows = [
        Row(
            each.name,
            partial(drain, each, backlog, jobs, with_storage and each.stores_in_postgresql),
            (Target("jobs/s", times, rival.name),) if each in OURS else (),
        )
        for each, jobs in sizes.items()
    ]
    return Section(name, method + (STORAGE if with_storage else ""), rows, rival.name)


def _handlers(count, sizes, times, rival, with_storage=False):
    method = f"{count} handlers in one queue, their jobs in random runs of 10. Timed as in `drain`."
    return _section(f"handlers-{count}", method, Backlog(count), sizes, times, rival, with_storage)


def _limits():
    def row(contender, jobs, limit, value):
        backlog = replace(ONE_HANDLER, limits={limit: value})
        targets = (Target("jobs/s", 4, rival),) if contender in OURS else ()
        name = f"{contender.name}, {limit} {value}"
        return Row(name, partial(drain, contender, backlog, jobs, False), targets)

    def shared(limit, value):
        backlog = Backlog(3, run_lengths=(1000, 1000), limits={limit: value}, is_shared=True)
        own = Target("jobs/s", 1, f"{QUEUED.name}, {limit} {value}")
        name = f"{QUEUED.name}, three handlers share {limit} {value}"
        return Row(name, partial(drain, QUEUED, backlog, 30_000, False), (own,))

    rival = f"{TUNED_PGQUEUER.name}, max_running 100"
    rows = [
        row(QUEUED, 30_000, "max_running", 100),
        row(QUEUED, 30_000, "rate_limit", "100000/1s"),
        shared("max_running", 100),
        shared("rate_limit", "100000/1s"),
        row(TUNED_PGQUEUER, 4000, "max_running", 100),
    ]
    method = "One handler, or three, with a limit across all hosts. Timed as in `drain`."
    return Section("limits", method, rows, rival)


def _everyday():
    def rows(work, backlog, jobs, times, of=None):
        """This version and the last release. The target is a multiple of the release's rate,
        unless `of` names another row."""
        earlier = f"{work}, at {LAST_RELEASE.commit}"
        target = Target("jobs/s", times, of or earlier)
        return [
            Row(work, partial(drain, QUEUED, backlog, jobs, False), (target,)),
            Row(earlier, partial(drain, LAST_RELEASE, backlog, jobs, False)),
        ]

    logging = Backlog(30, function="log_and_answer")
    at_most_once = replace(ONE_HANDLER, limits={"recover": "fail"})
    return Section(
        "everyday",
        "Sync handlers on four slots, timed as in `drain`. There are 30 as in `handlers-30`, but"
        " one for the jobs that run at most once. Each result and each logged line is stored.",
        [
            *rows("no-op", Backlog(30), 200_000, 1),
            *rows("a logged line and a result", logging, 60_000, 0.4, of="no-op"),
            *rows("at most once", at_most_once, 6000, 3),
        ],
        "no-op",
    )


FASTEST = {QUEUED: 200_000, TUNED_PGQUEUER: 40_000, TUNED_GRAPHILE: 150_000}
SECTIONS = [
    _section(
        "drain",
        "A backlog of no-op jobs, from the first handler's start to the last stored outcome.",
        ONE_HANDLER,
        CONTENDERS,
        1.5,
        TUNED_GRAPHILE,
        with_storage=True,
    ),
    _handlers(10, FASTEST, 1.2, TUNED_GRAPHILE),
    _handlers(30, CONTENDERS | FASTEST | {QUEUED_ASYNC: 200_000}, 1.2, TUNED_GRAPHILE, True),
    _handlers(300, FASTEST | {QUEUED: 150_000}, 3, TUNED_PGQUEUER),
    _section(
        "payloads",
        "One handler, and 10 KB of random words in each payload. Timed as in `drain`.",
        Backlog(run_lengths=(1000, 1000), text=random_words(10_000)),
        {QUEUED: 30_000, TUNED_PGQUEUER: 20_000, TUNED_GRAPHILE: 30_000},
        1,
        TUNED_GRAPHILE,
    ),
    _everyday(),
    _limits(),
    _section(
        "serial",
        "All jobs have the same serial key. Timed as in `drain`.",
        OneSerialKey(),
        {QUEUED: 1500, FIRST_RELEASE: 500},
        1,
        FIRST_RELEASE,
    ),
    _section(
        "chain",
        "Each job comes after the one before it. Timed as in `drain`.",
        Chain(),
        {QUEUED: 1500, FIRST_RELEASE: 500},
        1,
        FIRST_RELEASE,
    ),
]
