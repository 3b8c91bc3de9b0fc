"""How soon a job starts after, or during, something that could hold the daemon up."""

import time

from . import daemon, history
from .plan import Row, Section, Target
from .programs import tally

START = "start ms"
SILENCE = "longest heartbeat gap ms"
# In a queue of its own, so that it has a free slot.
PROBE = daemon.handler("stamp", queue="quiet") + "[queues.quiet]\n"


def probe(trial, connection):
    """Milliseconds from an enqueue to the start of its job."""
    delays = trial.folder / "delays"
    delays.write_text("")
    daemon.enqueue(connection, 1, "stamp", lambda _: {"sent": time.monotonic()})
    trial.wait_until("the probe had run", lambda: tally.delays(trial.folder))
    return 1000 * tally.delays(trial.folder)[0]


def worst_until(trial, is_over):
    silence = "select date_part('epoch', now() - heartbeat_at) * 1000 from queued.daemon"
    starts, silences = [], []
    deadline = time.monotonic() + trial.lab.limit_seconds
    while not starts or not is_over():
        if time.monotonic() > deadline:
            raise RuntimeError("The time limit came before the work was done")
        starts.append(probe(trial, trial.sql))
        silences.append(trial.value(silence))
        time.sleep(0.1)
    return {START: max(starts), SILENCE: max(silences)}


def after_a_restart(lab):
    with lab.trial() as trial:
        daemon.install(trial, PROBE + 'poll_interval = "60s"\n')
        daemon.start(trial)
        lab.server.stop()
        time.sleep(3)  # long enough for any back-off to have grown
        lab.server.start()
        return {START: probe(trial, trial.connect(autocommit=True))}


def falling_due(lab):
    with lab.trial() as trial:
        daemon.install(trial, daemon.NOOP + PROBE)
        jobs = lab.scaled(500_000)
        due = trial.value("select now() + make_interval(secs => %s)", 5 + jobs / 20_000)
        daemon.enqueue(trial.sql, jobs, run_at=due)
        daemon.start(trial)
        if trial.value("select now() > %s", due):
            raise RuntimeError("The jobs fell due before the daemon was ready")
        trial.sql.execute("select pg_sleep_until(%s)", [due])
        figures = worst_until(trial, lambda: not daemon.unfinished(trial))
        first = "select min(started_at) - %s from queued.jobs where name = 'noop'"
        return figures | {"first of them ms": trial.value(first, due).total_seconds() * 1000}


def expiring(lab):
    with lab.trial() as trial:
        daemon.install(trial, PROBE)
        history.write(trial, lab.scaled(500_000), "'old'", newest="30 days")
        last = trial.value("select max(id) from queued.job")
        trial.settle()
        daemon.start(trial)
        left = "select true from queued.outcome where id = %s"
        return worst_until(trial, lambda: not trial.value(left, last))


SECTIONS = [
    Section(
        "reactions",
        "The longest wait of single jobs in a queue of their own. A heartbeat is due every 6 s.",
        [
            Row("as PostgreSQL returns", after_a_restart, (Target(START, 1000, at_most=True),)),
            Row(
                "while 500,000 jobs fall due and drain",
                falling_due,
                (Target(START, 2000, at_most=True), Target("first of them ms", 2000, at_most=True)),
            ),
            Row("while 500,000 jobs expire", expiring, (Target(START, 2000, at_most=True),)),
        ],
    )
]
