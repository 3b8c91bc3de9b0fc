"""Sixteen producers at once, against the same call with a NOTIFY in every commit."""

import re
from functools import partial

from . import daemon
from .plan import Row, Section, Target

ENQUEUE = "select queued.enqueue('noop', '{}')"
BASELINE = "with a NOTIFY in every commit"
# The first second is left out: in it, 16 new backends fill their caches and workers start.
RATE = """
    select count(*) / date_part('epoch', max(created_at) - min(created_at)) from queued.jobs
    where created_at > (select min(created_at) + interval '1 second' from queued.jobs)
"""


def produce(statement, lab):
    with lab.trial() as trial:
        daemon.install(trial)
        daemon.start(trial)
        (trial.folder / "script.sql").write_text(statement)
        report = trial.run(
            *("pgbench", "--no-vacuum", "--protocol=prepared", "--client=16", "--jobs=2"),
            *(f"--time={1 + lab.scaled(3, at_least=1)}", "--file=script.sql"),
        )
        jobs = int(re.search(r"actually processed: (\d+)", report)[1])
        trial.wait_for_outcomes(jobs, partial(daemon.unfinished, trial))
        return {"jobs/s": trial.value(RATE)}


SECTIONS = [
    Section(
        "producers",
        "16 pgbench clients, one job a commit, with the daemon running the jobs.",
        [
            Row("queued.enqueue", partial(produce, ENQUEUE), (Target("jobs/s", 2, BASELINE),)),
            Row(BASELINE, partial(produce, f"{ENQUEUE}, pg_notify('bench', '')")),
        ],
        BASELINE,
    )
]
