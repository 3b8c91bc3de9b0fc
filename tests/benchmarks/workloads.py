"""The drain with work of other shapes, and how full the slots stay when jobs take time."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from . import daemon
from .backlogs import ONE_HANDLER, Backlog
from .daemon import NOOP, enqueue, handler
from .plan import Row, Section, Target
from .programs import tally

MANY_HANDLERS = "".join(f"[queues.q{n}]\n" for n in range(10)) + "".join(
    handler(f"h{n}", "noop", queue=f"q{n % 10}") for n in range(100)
)
COMMAND = ["/bin/sh", "-c", 'echo >> "$BENCH_TALLY/commands"']
COMMAND_JOBS = 3000
PLAIN = "one handler"


def drain(lab, config=NOOP, jobs=100_000, daemons=1, **options):
    with lab.trial() as trial:
        daemon.install(trial, config)
        for _ in range(daemons):
            daemon.start(trial)
        return daemon.drain_warm(trial, lab.scaled(jobs), **options)


def over_many_handlers(connection, jobs):
    return [id for n in range(100) for id in enqueue(connection, max(1, jobs // 100), f"h{n}")]


def fill_slots(function, slots, milliseconds, lab):
    seconds = milliseconds / 1000
    ideal = slots / seconds
    figures = drain(
        lab,
        f"[queues.default]\nconcurrency = {slots}\n" + handler("noop", function),
        jobs=round(4 * ideal),
        fill=partial(enqueue, payload=lambda n: {"seconds": seconds}),
        # Long enough for each sync slot to have got its process.
        warm_up=lab.scaled((6 if slots == 64 else 1) * ideal, at_least=4 * slots),
    )
    return figures | {"% of ideal": 100 * figures["jobs/s"] / ideal}


def _mix(name, backlog, jobs):
    measure = partial(drain, config=backlog.config(), jobs=jobs, fill=backlog.fill)
    return Row(name, measure, () if backlog is ONE_HANDLER else (Target("jobs/s", 0.5, PLAIN),))


def bare_commands(lab):
    jobs = lab.scaled(COMMAND_JOBS)
    with lab.trial() as trial, ThreadPoolExecutor(4) as slots:
        run = partial(subprocess.run, COMMAND, capture_output=True, check=True, env=trial.env)
        began = time.monotonic()
        list(slots.map(lambda n: run(input=b'{"n": %d}' % n), range(jobs)))
        return {"jobs/s": tally.count(trial.folder) / (time.monotonic() - began)}


SHAPES = {
    "100 handlers in 10 queues": partial(drain, config=MANY_HANDLERS, fill=over_many_handlers),
    "results returned": partial(drain, config=handler("noop", "answer")),
    "10% failing": partial(drain, config=handler("noop", "fail_a_tenth"), jobs=50_000, failing=0.1),
    "3 daemons": partial(drain, daemons=3),
}
_mixed = partial(Backlog, run_lengths=(1, 100), async_share=0.5)
DISTINCT_PRIORITIES = _mixed(30, queues=3, priorities=None, run_lengths=(1, 1), seed=4)
MIXES = {
    "10 handlers, 2 queues, 3 priorities": _mixed(10, queues=2, priorities=3, seed=1),
    "30 handlers, 3 queues, 10 priorities": _mixed(30, queues=3, priorities=10, seed=2),
    "100 handlers, 5 queues, 5 priorities": _mixed(100, queues=5, priorities=5, seed=3),
}
SLOTS = (("sync", "sleep", 4), ("sync", "sleep", 64), ("async", "sleep_async", 500))
BARE_LOOP = "subprocess.run in 4 threads"
SECTIONS = [
    Section(
        "shapes",
        "From the commit of a backlog to its last stored outcome, with the workers running.",
        [Row("clean", drain)]
        + [Row(name, run, (Target("jobs/s", 0.5, "clean"),)) for name, run in SHAPES.items()],
        "clean",
    ),
    Section(
        "mixes",
        "Jobs arrive in runs of 1 to 100, each with a random handler and priority. About half of"
        " the handlers are async. Timed as in `shapes`.",
        [
            _mix(PLAIN, ONE_HANDLER, 300_000),
            *(_mix(name, backlog, 150_000) for name, backlog in MIXES.items()),
            _mix("30 handlers, 3 queues, a priority for each job", DISTINCT_PRIORITIES, 60_000),
        ],
        PLAIN,
    ),
    Section(
        "slots",
        "Four seconds' worth of jobs that sleep, timed as in `shapes`. Ideal is slots / duration.",
        [
            Row(
                f"{milliseconds} ms, {slots} {kind} slots",
                partial(fill_slots, function, slots, milliseconds),
                (Target("% of ideal", 90),),
            )
            for milliseconds in (10, 100)
            for kind, function, slots in SLOTS
        ],
    ),
    Section(
        "commands",
        "A shell that appends one byte to a file, four at a time, timed as in `shapes`.",
        [
            Row(
                "queued",
                # A list of plain strings is spelled alike in Python and TOML.
                partial(drain, config=f"[handlers.noop]\ncommand = {COMMAND}", jobs=COMMAND_JOBS),
                (Target("jobs/s", 0.9, BARE_LOOP),),
            ),
            Row(BARE_LOOP, bare_commands),
        ],
        BARE_LOOP,
    ),
]
