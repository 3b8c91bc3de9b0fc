"""The drain with work of other shapes, and how full the slots stay when jobs take time."""

import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from . import daemon
from .daemon import NOOP, enqueue, handler
from .plan import Row, Section, Target
from .programs import tally

MANY_HANDLERS = "".join(f"[queues.q{n}]\n" for n in range(10)) + "".join(
    handler(f"h{n}", "noop", queue=f"q{n % 10}") for n in range(100)
)
COMMAND = ["/bin/sh", "-c", 'echo >> "$BENCH_TALLY/commands"']
COMMAND_JOBS = 3000


def drain(lab, config=NOOP, jobs=100_000, daemons=1, **options):
    with lab.trial() as trial:
        daemon.install(trial, config)
        for _ in range(daemons):
            daemon.start(trial)
        return {"jobs/s": daemon.drain_warm(trial, lab.scaled(jobs), **options)}


def over_many_handlers(connection, jobs):
    return [id for n in range(100) for id in enqueue(connection, max(1, jobs // 100), f"h{n}")]


def with_large_payloads(connection, jobs):
    text = random.Random(1).randbytes(5000).hex()  # random, or PostgreSQL would compress it away
    return enqueue(connection, jobs, payload=lambda n: {"n": n, "text": text})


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


def bare_commands(lab):
    jobs = lab.scaled(COMMAND_JOBS)
    with lab.trial() as trial, ThreadPoolExecutor(4) as slots:
        run = partial(subprocess.run, COMMAND, capture_output=True, check=True, env=trial.env)
        began = time.monotonic()
        list(slots.map(lambda n: run(input=b'{"n": %d}' % n), range(jobs)))
        return {"jobs/s": tally.count(trial.folder) / (time.monotonic() - began)}


SHAPES = {
    "100 handlers in 10 queues": partial(drain, config=MANY_HANDLERS, fill=over_many_handlers),
    "10 KB payloads": partial(drain, jobs=10_000, fill=with_large_payloads),
    "results returned": partial(drain, config=handler("noop", "answer")),
    "10% failing": partial(drain, config=handler("noop", "fail_a_tenth"), jobs=50_000, failing=0.1),
    "3 daemons": partial(drain, daemons=3),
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
